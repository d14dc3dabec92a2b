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
func (j *Joiner) Trust(servers []member.Member, founding bool) (trusted, doubted []member.Member) {
	j.mu.Lock()
	named := slices.Concat(slices.Collect(maps.Values(j.named))...)
	j.mu.Unlock()
	own, remembered := j.pool.Address(), j.settings.Settings().Servers

	namedAndAlive := func(m member.Member) bool {
		return m.Status == member.Alive && m.Address != own && slices.Contains(named, m.Address)
	}
	firstContact := len(remembered) == 0 && (founding || !slices.ContainsFunc(servers, namedAndAlive))
	for _, m := range servers {
		if firstContact || m.Address == own || slices.Contains(named, m.Address) || slices.Contains(remembered, m.Address.String()) {
			trusted = append(trusted, m)
		} else {
			doubted = append(doubted, m)
		}
	}
	return trusted, doubted
}
