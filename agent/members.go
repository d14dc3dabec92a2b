package agent

import (
	"context"
	"slices"
	"time"

	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/wake"
)

// followGossip hands the members to the parts that go by them.
func (a *Agent) followGossip(ctx context.Context) {
	warned := false
	var known []string
	for wake.Wait(ctx, a.pool.Changed, 10*time.Second) {
		contacted := a.joiner.Contacted()
		members, servers := a.pool.Members()
		trusted, doubted := a.sortServers(servers, contacted)
		a.client.SetServers(trusted, doubted...)
		if !slices.Equal(trusted, known) {
			known = trusted
			a.retryEnrolling()
		}
		stranded := a.server == nil && len(doubted) > 0 && !a.client.Connected()
		if stranded && !warned {
			a.logger.Warn("gossip lists servers that neither retry_join nor this cluster's servers have named, so they get no link; "+
				"if they are the cluster's, run `muster join` with one of them on this node", "addresses", doubted)
		}
		warned = stranded
		a.joiner.SetPoolSize(len(members))
		if a.server != nil {
			a.gossiped.Set(members)
		}
		wake.Wait(ctx, nil, pacing.MembersPause(len(members)))
	}
}

// sortServers takes gossip's word if there is nothing to protect, or TLS protects it.
func (a *Agent) sortServers(servers []member.Member, contacted bool) (trusted, doubted []string) {
	var others []member.Member
	if c := a.latest.Load(); c.ACL.Enabled && !c.RPCTLS.VerifyServerHostname {
		servers, others = a.joiner.Trust(servers, contacted, a.founding())
	}
	return serverAddresses(servers), serverAddresses(others)
}

func serverAddresses(servers []member.Member) (addresses []string) {
	for _, m := range servers {
		addresses = append(addresses, m.ServerAddress().String())
	}
	slices.Sort(addresses)
	return addresses
}

func (a *Agent) founding() bool {
	metAnother := false
	for _, link := range a.client.Links() {
		if len(link.Status().Servers) > 0 {
			return false
		}
		metAnother = metAnother || link.Server.Id != a.nodeID
	}
	return a.config.Server && metAnother
}

// Join contacts a member at a host name or address, with an optional port.
func (a *Agent) Join(ctx context.Context, target string) error { return a.joiner.Join(ctx, target) }
