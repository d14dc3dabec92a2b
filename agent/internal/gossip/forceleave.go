package gossip

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/hashicorp/serf/serf"

	"github.com/muster-registry/muster/internal/wake"
)

// prunePatience is how long a prune waits for gossip to give up on a member that has only just died.
const prunePatience = 20 * time.Second

// ForceLeave marks a member that is gone as left and, with prune, forgets it. An unknown name is no error.
// One that answers is left alone: Serf would forget it too, and never list it again.
func (p *Pool) ForceLeave(ctx context.Context, name string, prune bool) error {
	member, found := p.member(name)
	if !found {
		return nil
	}
	if !gone(member) && p.answers(member) {
		p.logger.Warn("not forcing a node to leave, since it is alive", "node", name)
		return nil
	}
	if !prune || !gone(member) {
		if err := p.serf.RemoveFailedNode(name); err != nil || !prune {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, prunePatience)
	defer cancel()
	for found && !gone(member) {
		if !wake.Wait(ctx, nil, 100*time.Millisecond) {
			return fmt.Errorf("node %q was not pruned: it does not answer this agent, but gossip has not given up on it; try again once it has failed", name)
		}
		member, found = p.member(name)
	}
	return p.serf.RemoveFailedNodePrune(name)
}

func gone(member serf.Member) bool {
	return member.Status == serf.StatusFailed || member.Status == serf.StatusLeft
}

func (p *Pool) member(name string) (serf.Member, bool) {
	for _, member := range p.serf.Members() {
		if member.Name == name {
			return member, true
		}
	}
	return serf.Member{}, false
}

func (p *Pool) answers(member serf.Member) bool {
	_, err := p.serf.Memberlist().Ping(member.Name, &net.UDPAddr{IP: member.Addr, Port: int(member.Port)})
	return err == nil
}
