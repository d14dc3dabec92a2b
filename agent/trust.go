package agent

import (
	"net/netip"
	"slices"

	"github.com/muster-registry/muster/server"
)

// trust decides which of the servers that gossip lists may be linked to on its word. A link carries the node's
// secret and its callers' tokens, and any member can gossip that it is a server.
type trust struct {
	// open means that there is nothing to protect, or that TLS protects it.
	open bool
	// founding is set on a server that has met only others like it, which are in no cluster yet.
	founding bool
	own      netip.AddrPort
	// named are the gossip addresses that an operator gave, in retry_join or with a join.
	named []netip.AddrPort
	// remembered are those of the cluster's servers, as the servers last told them.
	remembered []string
}

// sort returns the addresses of the servers' ports.
func (t trust) sort(servers []server.Member) (trusted, doubted []string) {
	namedAndAlive := func(m server.Member) bool {
		return m.Status == server.Alive && m.Address != t.own && slices.Contains(t.named, m.Address)
	}
	firstContact := len(t.remembered) == 0 && (t.founding || !slices.ContainsFunc(servers, namedAndAlive))
	for _, m := range servers {
		known := m.Address == t.own || slices.Contains(t.named, m.Address) || slices.Contains(t.remembered, m.Address.String())
		if t.open || firstContact || known {
			trusted = append(trusted, m.ServerAddress().String())
		} else {
			doubted = append(doubted, m.ServerAddress().String())
		}
	}
	return trusted, doubted
}

func (a *Agent) trust() trust {
	c := a.latest.Load()
	return trust{
		open: !c.ACL.Enabled || c.RPCTLS.VerifyServerHostname, founding: a.founding(), own: a.pool.Address(),
		named: a.joiner.namedAddresses(), remembered: a.local.Settings().Servers,
	}
}

func (a *Agent) founding() bool {
	metAnother := false
	for _, link := range a.client.Links() {
		if len(link.News().Servers) > 0 {
			return false
		}
		metAnother = metAnother || link.Server.Id != a.nodeID
	}
	return a.config.Server && metAnother
}

// admissionTokens are those with which a server asks to join its cluster.
func (a *Agent) admissionTokens() []string {
	tokens := []string{a.tokens.Agent(), a.latest.Load().ACL.Tokens.InitialManagement}
	return slices.DeleteFunc(tokens, func(token string) bool { return token == "" })
}
