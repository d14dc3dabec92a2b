package server

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
)

// Retire prepares a stop. It lets the writes in flight finish, so that their callers know the outcome.
// Then, if it leads and there is another voter, it hands over, which spares the cluster an election timeout.
func (s *Server) Retire() error {
	s.retiring.Store(true)
	finishing, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	for s.writes.Load() > 0 && finishing.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	if s.raft.State() != raft.Leader {
		return nil
	}
	if err := s.handOver(s.ctx); !errors.Is(err, errNoSuccessor) {
		return err
	}
	return nil
}

// Leave has the leader take this server out of Raft, once gossip prompts it to ask.
func (s *Server) Leave() { s.leaving.Store(true) }

var errNoSuccessor = catalog.Invalidf("no other voter answers and is up to date")

// handOver gives the leadership to a voter that answers. Left to choose, Raft may pick a dead one whose log was complete.
func (s *Server) handOver(ctx context.Context) error {
	for _, server := range s.raftServers() {
		if server.Suffrage != raft.Voter || string(server.ID) == s.options.ID {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, s.options.ElectionTimeout/2)
		pong := s.ping(asking, string(server.ID))
		if cancel(); pong != nil && pong.LastIndex+s.options.Autopilot.MaxTrailingLogs >= s.raft.LastIndex() {
			return s.raft.LeadershipTransferToServer(server.ID, server.Address).Error()
		}
	}
	return errNoSuccessor
}
