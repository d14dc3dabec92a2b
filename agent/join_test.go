package agent

import (
	"net/netip"
	"testing"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/lease"
)

func TestOnlyALargePoolSparesAServerThatKnowsTheAgent(t *testing.T) {
	self := netip.MustParseAddrPort("192.0.2.7:8301")
	for _, c := range []struct {
		gossipedAt string
		poolSize   int64
		want       bool
	}{
		{self.String(), 5, true},
		{self.String(), lease.ManyAgents, false},
		{"", lease.ManyAgents, true},
		{"192.0.2.8:8301", lease.ManyAgents, true},
	} {
		news := &pb.News{Server: &pb.Peer{GossipAddress: "192.0.2.1:8301"}, GossipedAt: c.gossipedAt}
		if got := needsJoining(news, self, c.poolSize); got != c.want {
			t.Errorf("among %d members, with the agent known at %q: got %v, want %v", c.poolSize, c.gossipedAt, got, c.want)
		}
	}
}
