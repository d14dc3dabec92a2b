package links

import (
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/internal/servertest"
)

// linked is a Hub with one link, from the agent of n1. It is also the Hub's Leases, and the link's Stream.
type linked struct {
	*servertest.Catalog
	t     *testing.T
	hub   *Hub
	up    chan *pb.LinkUp
	down  chan *pb.LinkDown
	ended chan error

	received       []*pb.LinkUp
	highest        uint64
	wantsInventory bool
	complete       bool
}

func (l *linked) Highest(pb.AgentID) uint64 { return l.highest }

func (l *linked) Receive(_ pb.AgentID, up *pb.LinkUp) bool {
	l.received = append(l.received, up)
	return l.wantsInventory
}

func (l *linked) Recv() (*pb.LinkUp, error) {
	select {
	case up := <-l.up:
		return up, nil
	case <-l.t.Context().Done():
		return nil, io.EOF
	}
}

func (l *linked) Send(down *pb.LinkDown) error {
	l.down <- down
	return nil
}

func (l *linked) exchange(up *pb.LinkUp) *pb.LinkDown {
	l.up <- up
	return <-l.down
}

// news is what has been sent unasked, or nil.
func (l *linked) news() *pb.ClusterStatus {
	synctest.Wait()
	if len(l.down) == 0 {
		return nil
	}
	return (<-l.down).Status
}

func (l *linked) publish() {
	l.hub.Publish(&pb.ClusterStatus{Server: &pb.Peer{Id: "self"}, Ready: true, Epoch: servertest.Epoch, AclIndex: l.State().ACLIndex})
}

func withLink(t *testing.T, test func(*testing.T, *linked)) {
	synctest.Test(t, func(t *testing.T) {
		l := &linked{Catalog: servertest.NewCatalog(t), t: t, up: make(chan *pb.LinkUp), down: make(chan *pb.LinkDown, 8), ended: make(chan error, 1)}
		gossip := &member.Directory{}
		gossip.Set([]member.Member{{Name: "n1", Status: member.Alive, Address: netip.MustParseAddrPort("192.0.2.1:8301")}})
		l.hub = NewHub(l.Current, l, gossip, clock.New(), func() int { return 0 })
		l.AddToken("first", "")
		l.publish()
		go l.hub.Broadcast(t.Context())
		go func() {
			l.ended <- l.hub.Serve(l, servertest.Agent("n1"), &pb.LinkUp{Credential: servertest.Credential("n1")}, func() { l.complete = true })
		}()
		if hello := l.news(); hello.GetServer().GetId() != "self" || hello.Registered || hello.GossipedAt != "192.0.2.1:8301" {
			t.Fatalf("the hello was answered with %v", hello)
		}
		test(t, l)
	})
}

func TestAgentIsToldOfItsOwnDrainsWithoutTheirReasons(t *testing.T) {
	withLink(t, func(t *testing.T, l *linked) {
		l.Sync("n1", servertest.Node("n1"), servertest.Service("web"))
		l.Drain(&pb.Drain{Node: "n1", ServiceName: "web", ServiceId: "web", Reason: "private"})
		l.hub.Notify(servertest.Agent("n1"))
		if news := l.news(); !news.GetRegistered() || len(news.Drains) != 1 || news.Drains[0].Reason != "" {
			t.Errorf("it is told %v", news)
		}
		l.Sync("n2", servertest.Node("n2"))
		l.Drain(&pb.Drain{Node: "n2"})
		l.hub.NotifyAll()
		if news := l.news(); news != nil {
			t.Errorf("after another node's drain it is told %v", news)
		}
	})
}

func TestNewsNamesTheACLRecordsThatChanged(t *testing.T) {
	withLink(t, func(t *testing.T, l *linked) {
		l.AddToken("second", "")
		l.publish()
		if news := l.news(); len(news.GetAclChanges().GetRecords()) != 2 {
			t.Errorf("after a new policy and a new token it is told %v", news)
		}
	})
}

func TestLeasesAreTakenOnlyAsAWholeMessage(t *testing.T) {
	withLink(t, func(t *testing.T, l *linked) {
		item := func(id string) []*pb.ItemSummary {
			return []*pb.ItemSummary{{Kind: pb.ItemKind_SERVICE, Id: id, Endpoint: 1}}
		}
		l.exchange(&pb.LinkUp{Node: &pb.NodeLease{Partial: true, Items: item("web")}})
		if len(l.received) != 0 || l.complete {
			t.Fatalf("a part was taken: %v", l.received)
		}
		l.exchange(&pb.LinkUp{Complete: true, Node: &pb.NodeLease{Ttl: int64(time.Second), Items: item("db")}})
		if len(l.received) != 1 || len(l.received[0].Node.Items) != 2 || !l.complete {
			t.Errorf("it took %v; linked is %v", l.received, l.complete)
		}
	})
}

func TestInventoryIsAskedForOnceUntilItComes(t *testing.T) {
	withLink(t, func(t *testing.T, l *linked) {
		l.wantsInventory = true
		var asked []bool
		for _, complete := range []bool{false, false, true, false} {
			asked = append(asked, l.exchange(&pb.LinkUp{Node: &pb.NodeLease{Ttl: int64(time.Second), Complete: complete}}).WantsInventory)
		}
		if want := []bool{true, false, false, true}; !slices.Equal(asked, want) {
			t.Errorf("it asked %v, want %v", asked, want)
		}
	})
}

func TestAgentIsToldOnlyOfAVersionAboveItsOwn(t *testing.T) {
	withLink(t, func(t *testing.T, l *linked) {
		up := &pb.LinkUp{Leases: []*pb.Lease{{CheckId: "beat", Version: 5, Status: pb.Status_PASSING}}}
		l.highest = 5
		if news := l.exchange(up).Status; news != nil {
			t.Errorf("of its own version it is told %v", news)
		}
		l.highest = 9
		if news := l.exchange(up).Status; news.GetHighestVersion() != 9 {
			t.Errorf("of an earlier run's version it is told %v", news)
		}
	})
}

func TestMalformedLeaseEndsTheLink(t *testing.T) {
	for name, up := range map[string]*pb.LinkUp{
		"no status":           {Leases: []*pb.Lease{{CheckId: "beat"}}},
		"too much output":     {Leases: []*pb.Lease{{CheckId: "beat", Status: pb.Status_WARNING, Output: strings.Repeat("x", catalog.MaxOutputBytes+1)}}},
		"too long a node_ttl": {Node: &pb.NodeLease{Ttl: int64(lease.MaxNodeTTL + 1)}},
	} {
		withLink(t, func(t *testing.T, l *linked) {
			l.up <- up
			if err := <-l.ended; !errors.Is(err, errkind.ErrInvalid) || len(l.received) != 0 {
				t.Errorf("%s: the link ended with %v, having taken %d messages", name, err, len(l.received))
			}
		})
	}
}
