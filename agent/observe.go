package agent

import (
	"fmt"

	"github.com/muster-registry/muster/agent/metrics"
	"github.com/muster-registry/muster/server/rpc"
)

// Ready returns nil if the agent can answer a default read, and otherwise an rpc.ErrUnavailable that says why not.
func (a *Agent) Ready() error {
	switch news := a.client.News(); {
	case a.server != nil && a.server.Refusal() != nil:
		return fmt.Errorf("%w: %w", rpc.ErrUnavailable, a.server.Refusal())
	case news.GetLeader() == "":
		return a.client.Unavailable(nil)
	case !news.Ready || a.server != nil && !a.server.Ready():
		return fmt.Errorf("%w: the server is still catching up", rpc.ErrUnavailable)
	}
	return nil
}

func (a *Agent) reading() metrics.Reading {
	local, client := a.local.Stats(), a.client.Stats()
	reading := metrics.Reading{
		Services: local.Services, Checks: local.Checks, Pending: local.Pending, Refused: local.Refused, SyncLag: local.SyncLag,
		ExpiredByAgent: local.Expiries, Ready: a.Ready() == nil, Links: len(a.client.Links()),
		LeaderChanges: client.LeaderChanges, LostLinks: client.LostLinks, Hedges: client.Hedges,
	}
	reading.ReadsOverRate, reading.WritesOverRate = a.limits.rates.Excess()
	reading.ConnectionsClosed, reading.ConnectionsRefused = a.limits.connections.Shed()
	if a.server != nil {
		_, reading.Leader = a.server.Leader()
		reading.ExpiredByServer, reading.NodeFailures = a.server.Expiries(), a.server.NodeFailures()
	}
	return reading
}
