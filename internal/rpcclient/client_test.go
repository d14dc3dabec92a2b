package rpcclient

import (
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/serverauth"
)

var both = []string{"a", "b"}

func TestDoubtedServerIsLinkedOnlyWhileATrustedOneNamesIt(t *testing.T) {
	onNetwork(t, func(t *testing.T, c *Client, a, b *fakeServer) {
		run(t, c, []string{"a"}, "b")
		expectLinks(t, c, "a")
		a.says(1, "a", "a", "b")
		time.Sleep(2 * lease.KeepAlive)
		expectLinks(t, c, "a", "b")
		b.says(1, "a", "a", "b")
		a.says(1, "a", "a")
		time.Sleep(2 * lease.KeepAlive)
		expectLinks(t, c, "a")
	})
}

func TestLeaderOfTheLatestTermIsAskedFirst(t *testing.T) {
	onNetwork(t, func(t *testing.T, c *Client, _, b *fakeServer) {
		run(t, c, both)
		expectLinks(t, c, "a", "b")
		b.says(2, "b") // a has yet to notice
		time.Sleep(2 * lease.KeepAlive)
		expectLinks(t, c, "b", "a")
		if c.Status().Leader != "b" || c.Stats().LeaderChanges != 1 {
			t.Errorf("the status is %v, with %+v", c.Status(), c.Stats())
		}
	})
}

func TestHungServerHoldsUpNoLeaseAndGetsItOnItsReturn(t *testing.T) {
	onNetwork(t, func(t *testing.T, c *Client, a, b *fakeServer) {
		run(t, c, both)
		a.hung.Store(true)
		version := c.Renew(lease.Renewal{Check: "beat", Status: pb.Status_CRITICAL, TTL: time.Minute, Deadline: c.clock.Now() + time.Minute})
		if got := <-b.leases; got.Version != version {
			t.Errorf("b got %v, want version %d", got, version)
		}
		time.Sleep(2 * suspectAfter)
		expectLinks(t, c, "b", "a")
		time.Sleep(silenceLimit)
		expectLinks(t, c, "b")

		a.hung.Store(false)
		if got := <-a.leases; got.CheckId != "beat" || got.Version < version {
			t.Errorf("on its return a got %v", got)
		}
		expectLinks(t, c, "a", "b")
	})
}

func TestWriteIsRepeatedOnlyIfItWasSurelyNotMade(t *testing.T) {
	for _, test := range []struct {
		first, want error
		writes      int32
	}{
		{errkind.ErrNotLeader, nil, 2},
		{errkind.ErrOverloaded, nil, 2},
		{acl.ErrPermissionDenied, acl.ErrPermissionDenied, 1},
		{errors.New("leadership lost while committing"), errkind.ErrUncertain, 1},
	} {
		onNetwork(t, func(t *testing.T, c *Client, a, b *fakeServer) {
			run(t, c, both)
			a.writeErrors <- test.first
			_, err := c.Write(t.Context(), &pb.WriteRequest{})
			if writes := a.writes.Load() + b.writes.Load(); !errors.Is(err, test.want) || writes != test.writes {
				t.Errorf("after %q: got %v in %d writes, want %v in %d", test.first, err, writes, test.want, test.writes)
			}
		})
	}
}

func TestBatchStaysWithAServerThatReportsProgress(t *testing.T) {
	onNetwork(t, func(t *testing.T, c *Client, _, b *fakeServer) {
		run(t, c, both)
		result, err := c.Sync(t.Context(), &pb.Batch{Id: 9})
		if err != nil || result.LastBatch != 9 || b.writes.Load() != 0 {
			t.Errorf("got %v and %v, and the other server was asked %d times", result, err, b.writes.Load())
		}
	})
}

func TestIsolatedServersAnswerIsTheLastResort(t *testing.T) {
	onNetwork(t, func(t *testing.T, c *Client, a, b *fakeServer) {
		run(t, c, both)
		a.says(1, "") // the Client still asks it first
		if answer, err := c.Fetch(t.Context(), &pb.Query{}, false); err != nil || string(answer.Entries[0]) != "b" {
			t.Errorf("got %v and %v, want b's answer", answer, err)
		}
		b.says(1, "")
		if answer, err := c.Fetch(t.Context(), &pb.Query{}, false); !answer.GetIsolated() {
			t.Errorf("with both isolated, got %v and %v", answer, err)
		}
	})
}

// lastSender is Subscriptions that only note which server spoke last.
type lastSender struct{ name string }

func (*lastSender) Pending(bool) (*pb.FollowUp, <-chan struct{}) { return &pb.FollowUp{}, nil }
func (*lastSender) Renew(*pb.Answer)                             {}

func (s *lastSender) Update(update *pb.Update) error {
	s.name = string(update.Answer.Entries[0])
	return nil
}

func TestFollowEndsWhenAnotherServerIsBetter(t *testing.T) {
	for want, change := range map[error]func(a, b *fakeServer){
		errMissedTick:   func(a, _ *fakeServer) { a.hung.Store(true) },
		errBetterServer: func(_, b *fakeServer) { b.says(2, "b") },
	} {
		onNetwork(t, func(t *testing.T, c *Client, a, b *fakeServer) {
			run(t, c, both)
			time.AfterFunc(5*time.Second, func() { change(a, b) })
			sender := &lastSender{}
			if err := c.Follow(t.Context(), sender); !errors.Is(err, want) || sender.name != "a" {
				t.Errorf("it followed %q and ended with %v, want a and %v", sender.name, err, want)
			}
			expectLinks(t, c, "b", "a")
		})
	}
}

func TestServerTalksOnlyToThoseThatProveItsSecret(t *testing.T) {
	onNetwork(t, func(t *testing.T, c *Client, a, _ *fakeServer) {
		key, own := serverauth.NewKey(), newSecret(t, "self")
		mustWork(t, a.secret.Require(key))
		c.ActAsServer(own)
		run(t, c, both)
		expectLinks(t, c, "a", "b")

		mustWork(t, own.Require(key))
		expectLinks(t, c, "a")
		if c.Ping(t.Context(), "a") == nil || c.Ping(t.Context(), "b") != nil {
			t.Error("only a should answer a ping")
		}
		if _, err := c.DialRaft(t.Context(), "b"); err == nil {
			t.Error("Raft got a connection to a server with no secret")
		}

		mustWork(t, c.GiveSecret(t.Context(), "b", &pb.ServerSecret{Key: key[:]}))
		time.Sleep(calmRedial)
		expectLinks(t, c, "a", "b")
		conn, err := c.DialRaft(t.Context(), "b")
		mustWork(t, err)
		mustWork(t, conn.Close())
	})
}

func TestWhichNewsPutsTokensInDoubt(t *testing.T) {
	old := &pb.ClusterStatus{Ready: true, Epoch: 1, AclIndex: 1, AclsEnabled: true, AclChanges: &pb.ACLChanges{}}
	for name, test := range map[string]struct {
		change    func(*pb.ClusterStatus)
		some, all bool
	}{
		"an election":              {func(n *pb.ClusterStatus) { n.Term++ }, false, false},
		"a named record":           {func(n *pb.ClusterStatus) { n.AclIndex, n.AclChanges.Records = 2, []uint64{7} }, true, false},
		"records that are unnamed": {func(n *pb.ClusterStatus) { n.AclIndex, n.AclChanges = 2, nil }, true, true},
		"a restore":                {func(n *pb.ClusterStatus) { n.Epoch++ }, true, true},
		"another default policy":   {func(n *pb.ClusterStatus) { n.AclsDenyByDefault = true }, true, true},
	} {
		news := proto.CloneOf(old)
		test.change(news)
		if _, all := ChangedACLRecords(old, news); ACLsChanged(old, news) != test.some || all != test.all {
			t.Errorf("%s: some is %v and all is %v", name, ACLsChanged(old, news), all)
		}
	}
}
