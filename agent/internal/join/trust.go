package join

import (
	"maps"
	"slices"

	"github.com/muster-registry/muster/internal/member"
)

// Trust sorts the servers that gossip lists into those that may be linked to on its word and the rest. A link carries
// the node's secret and its callers' tokens, and any member can gossip that it is a server.
//
// founding is set on a server that has met only others like it, which are in no cluster yet.
// contacted is what Contacted said before the servers were listed.
func (j *Joiner) Trust(servers []member.Member, contacted, founding bool) (trusted, doubted []member.Member) {
	// A join adds its members one by one, so the list may have a stranger and still lack the server that was named.
	partial := !contacted && (j.joining.Load() > 0 || j.Contacted())
	j.mu.Lock()
	named := slices.Concat(slices.Collect(maps.Values(j.named))...)
	j.mu.Unlock()
	own, remembered := j.pool.Address(), j.settings.Settings().Servers

	namedAndAlive := func(m member.Member) bool {
		return m.Status == member.Alive && m.Address != own && slices.Contains(named, m.Address)
	}
	firstContact := len(remembered) == 0 && (founding || !partial && !slices.ContainsFunc(servers, namedAndAlive))
	for _, m := range servers {
		if firstContact || m.Address == own || slices.Contains(named, m.Address) || slices.Contains(remembered, m.Address.String()) {
			trusted = append(trusted, m)
		} else {
			doubted = append(doubted, m)
		}
	}
	return trusted, doubted
}

// Contacted reports whether a join of this node's own has brought it the pool's members.
func (j *Joiner) Contacted() bool { return j.contacted.Load() }
