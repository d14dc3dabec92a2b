package server

import (
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/lease"
	"github.com/muster-registry/muster/server/rpc"
)

type idleLink struct{ wake.One }

func (l idleLink) tell() { l.Wake() }

func TestNewsReachesEveryLinkAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulletin()
		var links []wake.One
		for n := range 3 * spreadTo {
			links = append(links, wake.NewOne())
			b.listen(fmt.Sprint(n), idleLink{links[n]})
		}
		go b.spread(t.Context())
		b.changed.Wake()
		for round := 1; round <= 3; round++ {
			synctest.Wait()
			told := 0
			for _, link := range links {
				told += len(link)
			}
			if told != round*spreadTo {
				t.Errorf("%d links are told after %d rounds, want %d", told, round, round*spreadTo)
			}
			time.Sleep(spreadEvery)
		}
	})
}

func TestOnlyAnothersElectionMayWaitForAnAcknowledgement(t *testing.T) {
	old := &pb.News{Server: &pb.Peer{Id: "self"}, Term: 1, Leader: "first", Ready: true, Epoch: 1, AclIndex: 1}
	for name, c := range map[string]struct {
		change  func(*pb.News)
		mayWait bool
	}{
		"the leader is lost":     {func(n *pb.News) { n.Leader = "" }, true},
		"another wins":           {func(n *pb.News) { n.Term, n.Leader = 2, "other" }, true},
		"it wins":                {func(n *pb.News) { n.Term, n.Leader = 2, "self" }, false},
		"a token changes":        {func(n *pb.News) { n.AclIndex++ }, false},
		"both at once":           {func(n *pb.News) { n.Term, n.Leader, n.AclIndex = 2, "other", 2 }, false},
		"a snapshot is restored": {func(n *pb.News) { n.Epoch++ }, false},
		"a server joins":         {func(n *pb.News) { n.Servers = []*pb.Peer{{Id: "new"}} }, false},
	} {
		news := proto.CloneOf(old)
		if c.change(news); onlyAnothersElection(old, news) != c.mayWait {
			t.Errorf("%s: may wait is %v, want %v", name, !c.mayWait, c.mayWait)
		}
	}
}

// The first agents through the door must already be given the patience that the rush behind them will need.
func TestSlackGoesByTheLinksAndTheAgentsAtTheDoor(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{bulletin: newBulletin(), port: rpc.NewPort(listener, rpc.PortOptions{Logger: slog.New(slog.DiscardHandler)})}
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() { s.port.Serve(t.Context()) })
	for n := range 2*lease.ManyAgents - 1 {
		s.bulletin.listen(fmt.Sprint(n), idleLink{})
	}
	before := s.slack()

	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	word := []byte("K")
	if _, err := conn.Write(word); err != nil {
		t.Fatal(err)
	}
	if _, err := conn.Read(word); err != nil {
		t.Fatal(err)
	}
	if after := s.slack(); before != time.Second || after != 2*time.Second {
		t.Errorf("the slack is %v, and %v with one more at the door; want 1s and 2s", before, after)
	}
}
