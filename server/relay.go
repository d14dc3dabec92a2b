package server

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/rpc"
)

// leaderLink returns the link to the leader, or nil if there is none or this server is it.
func (s *Server) leaderLink() *rpc.Link {
	if leader := s.bulletin.current.Load().news.Leader; leader != s.options.ID {
		return s.options.Peers.LinkTo(leader)
	}
	return nil
}

// onLeader runs local on the leader and remote on a follower. A call is relayed once, and never
// queued: with no leader to take it, it goes back to the agent, which has the only queue.
func onLeader[T any](ctx context.Context, s *Server, relayed bool,
	local func(*office) (T, error), remote func(context.Context, *rpc.Link) (T, error),
) (none T, err error) {
	if relayed {
		if err := rpc.RequireServer(ctx); err != nil {
			return none, err
		}
	}
	for s.raft.State() == raft.Leader {
		taken := s.officeTaken.Next()
		if o := s.inOffice(); o != nil {
			return local(o)
		}
		// After a start it has the whole log to apply first. Its news will tell the agents when to ask again.
		if !s.ready.Load() || !wake.Wait(ctx, taken, 100*time.Millisecond) {
			return none, rpc.ErrNotLeader
		}
	}

	sameLeader, leader := s.bulletin.current.Load().sameLeader, s.leaderLink()
	if relayed || leader == nil {
		return none, rpc.ErrNotLeader
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(sameLeader, cancel)()
	return remote(ctx, leader)
}
