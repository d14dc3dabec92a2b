package links

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

type idleLink struct{ wake.One }

func (l idleLink) notify() { l.Wake() }

func TestChangeReachesEveryLinkAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewHub(nil, nil, nil, clock.New(), nil)
		var links []wake.One
		for n := range 3 * pacing.BroadcastTo {
			links = append(links, wake.NewOne())
			b.subscribe(pb.AgentID(fmt.Sprint(n)), idleLink{links[n]})
		}
		go b.Broadcast(t.Context())
		b.NotifyAll()
		for round := 1; round <= 3; round++ {
			synctest.Wait()
			told := 0
			for _, link := range links {
				told += len(link)
			}
			if told != round*pacing.BroadcastTo {
				t.Errorf("%d links are told after %d rounds, want %d", told, round, round*pacing.BroadcastTo)
			}
			time.Sleep(pacing.BroadcastEvery)
		}
	})
}

func TestOnlyAnothersElectionMayWaitForAnAcknowledgement(t *testing.T) {
	old := &pb.ClusterStatus{Server: &pb.Peer{Id: "self"}, Term: 1, Leader: "first", Ready: true, Epoch: 1, AclIndex: 1}
	for name, c := range map[string]struct {
		change  func(*pb.ClusterStatus)
		mayWait bool
	}{
		"the leader is lost":     {func(n *pb.ClusterStatus) { n.Leader = "" }, true},
		"another wins":           {func(n *pb.ClusterStatus) { n.Term, n.Leader = 2, "other" }, true},
		"it wins":                {func(n *pb.ClusterStatus) { n.Term, n.Leader = 2, "self" }, false},
		"a token changes":        {func(n *pb.ClusterStatus) { n.AclIndex++ }, false},
		"both at once":           {func(n *pb.ClusterStatus) { n.Term, n.Leader, n.AclIndex = 2, "other", 2 }, false},
		"a snapshot is restored": {func(n *pb.ClusterStatus) { n.Epoch++ }, false},
		"a server joins":         {func(n *pb.ClusterStatus) { n.Servers = []*pb.Peer{{Id: "new"}} }, false},
	} {
		news := proto.CloneOf(old)
		if c.change(news); onlyAnothersElection(old, news) != c.mayWait {
			t.Errorf("%s: may wait is %v, want %v", name, !c.mayWait, c.mayWait)
		}
	}
}

// The first agents that are let in must already be given the patience that the rush behind them will need.
func TestAllowanceGoesByTheLinksAndTheAgentsThatWait(t *testing.T) {
	queued := 0
	h := NewHub(nil, nil, nil, clock.New(), func() int { return queued })
	for n := range 2*pacing.ManyAgents - 1 {
		h.subscribe(pb.AgentID(fmt.Sprint(n)), idleLink{})
	}
	before := time.Duration(h.Allowance())
	queued++
	if after := time.Duration(h.Allowance()); before != time.Second || after != 2*time.Second {
		t.Errorf("the allowance is %v, and %v with one more in the queue; want 1s and 2s", before, after)
	}
}
