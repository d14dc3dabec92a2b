package membership

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/wake"
)

// Form bootstraps Raft once BootstrapExpect servers know each other, unless one of them is in a cluster already.
func (r *Roster) Form(ctx context.Context) {
	for r.options.BootstrapExpect > 0 && len(r.node.Servers()) == 0 && wake.Wait(ctx, nil, 25*time.Millisecond) {
		founders, err := r.founders(ctx)
		if err == nil && founders != nil {
			r.logger.Info("forming the cluster", "servers", len(founders))
			err = r.node.Raft().BootstrapCluster(raft.Configuration{Servers: founders}).Error()
		}
		if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			r.logger.Error("cannot form the cluster", "error", err)
			wake.Wait(ctx, r.gossip.Changed(), 10*time.Second)
		}
	}
}

// founders returns nil while it is not, or no longer, this server's turn to form the cluster.
func (r *Roster) founders(ctx context.Context) ([]raft.Server, error) {
	var founders []raft.Server
	for _, m := range r.gossip.Servers() {
		counted := slices.ContainsFunc(founders, func(founder raft.Server) bool { return string(founder.ID) == m.ID })
		switch {
		case m.Status != member.Alive, counted:
		case m.Bootstrap:
			return nil, nil // it leads by itself, and will add this server
		case m.BootstrapExpect != 0 && m.BootstrapExpect != r.options.BootstrapExpect:
			return nil, errkind.Invalidf("server %s has bootstrap_expect %d and this one %d; they must agree", m.Name, m.BootstrapExpect, r.options.BootstrapExpect)
		default:
			founders = append(founders, raft.Server{ID: raft.ServerID(m.ID), Address: raft.ServerAddress(m.ServerAddress().String())})
		}
	}
	if len(founders) < r.options.BootstrapExpect {
		return nil, nil
	}
	for _, founder := range founders {
		if pong := r.peers.Ping(ctx, string(founder.ID)); pong == nil || pong.Bootstrapped {
			return nil, nil
		}
	}
	return founders, nil
}
