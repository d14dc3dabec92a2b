package join

import (
	"net/netip"
	"testing"

	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

func TestOnlyALargePoolSparesAServerThatKnowsTheAgent(t *testing.T) {
	self := netip.MustParseAddrPort("192.0.2.7:8301")
	for _, c := range []struct {
		gossipedAt string
		poolSize   int64
		want       bool
	}{
		{self.String(), 5, true},
		{self.String(), pacing.ManyAgents, false},
		{"", pacing.ManyAgents, true},
		{"192.0.2.8:8301", pacing.ManyAgents, true},
	} {
		status := &pb.ClusterStatus{Server: &pb.Peer{GossipAddress: "192.0.2.1:8301"}, GossipedAt: c.gossipedAt}
		if got := needsJoining(status, self, c.poolSize); got != c.want {
			t.Errorf("among %d members, with the agent known at %q: got %v, want %v", c.poolSize, c.gossipedAt, got, c.want)
		}
	}
}
