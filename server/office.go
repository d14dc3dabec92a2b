package server

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/rpc"
)

// office is one term as leader, from the moment that the catalog holds all that was committed before it.
type office struct {
	term  uint64
	pilot *pilot

	confirming    chan struct{} // held by the one caller that is asking the voters
	confirmedFrom time.Time     // a majority has confirmed the term since this time
}

// inOffice returns nil unless this server may answer as the leader.
func (s *Server) inOffice() *office {
	if o := s.office.Load(); o != nil && s.raft.State() == raft.Leader && s.raft.CurrentTerm() == o.term {
		return o
	}
	return nil
}

// watchLeadership runs the leader's duties under a context that ends with the leadership.
func (s *Server) watchLeadership(ctx context.Context) {
	var duties sync.WaitGroup
	resign := func() {}
	for ctx.Err() == nil {
		leading := false
		select {
		case leading = <-s.raft.LeaderCh():
		case <-ctx.Done():
		}
		resign()
		duties.Wait()
		if leading {
			term, cancel := context.WithCancel(ctx)
			resign = cancel
			duties.Go(func() { s.lead(term) })
		}
	}
	resign()
	duties.Wait()
}

func (s *Server) lead(ctx context.Context) {
	o := &office{term: s.raft.CurrentTerm(), pilot: s.newPilot(), confirming: make(chan struct{}, 1)}
	for err := s.takeOffice(o.term); err != nil; err = s.takeOffice(o.term) {
		s.logger.Warn("cannot take office as leader yet", "error", err)
		if !wake.Wait(ctx, nil, 100*time.Millisecond) {
			return
		}
	}
	s.office.Store(o)
	defer s.office.Store(nil)
	s.becomeReady()
	s.officeTaken.Wake()

	var duties sync.WaitGroup
	duties.Go(func() { o.pilot.run(ctx) })
	duties.Go(func() { s.repeat(ctx, "commit expiries", markEvery, func() error { return s.commitMarks(ctx) }) })
	duties.Go(func() { s.repeat(ctx, "record departed nodes", departuresEvery, s.commitDepartures) })
	duties.Go(func() { s.repeat(ctx, "delete expired tokens", time.Minute, s.deleteExpiredTokens) })
	duties.Go(func() { s.repeat(ctx, "set up ACLs", departuresEvery, s.setUpACLsAfterReload) })
	duties.Wait()
}

func (s *Server) takeOffice(term uint64) error {
	if err := s.raft.Barrier(rpc.Patience).Error(); err != nil {
		return err
	}
	if s.Catalog().Epoch == 0 {
		if err := s.propose(&pb.Command{Change: &pb.Command_Genesis{Genesis: &pb.Genesis{Epoch: rand.Uint64() | 1}}}); err != nil {
			return err
		}
	}
	if err := s.makeSecret(term); err != nil {
		return err
	}
	return s.createBuiltInACLs()
}

func (s *Server) repeat(ctx context.Context, what string, every time.Duration, duty func() error) {
	for wake.Wait(ctx, nil, every) {
		if err := duty(); err != nil && s.inOffice() != nil {
			s.logger.Warn("cannot "+what, "error", err)
		}
	}
}

func (s *Server) becomeReady() {
	s.ready.Store(true)
	s.bulletin.outdated.Wake()
	s.fsm.applied.Wake()
}

// catchUp makes a follower ready once it has applied all that a leader had when asked.
// Raft's own indexes cannot tell: a follower's commit index stops at the end of its own log.
func (s *Server) catchUp(ctx context.Context) {
	const poll = 20 * time.Millisecond
	var target uint64
	for !s.ready.Load() && wake.Wait(ctx, nil, poll) {
		if leader := s.leaderLink(); target == 0 && leader != nil {
			target = s.ping(ctx, leader.Server.Id).GetLeadingAt()
		}
		if target != 0 && s.Catalog().Index >= target {
			s.becomeReady()
		}
	}
}

// confirm returns nil once a majority of voters has shown, after the call began, that no later term has started.
// Raft's VerifyLeader would count non-voters, and replies that left earlier.
func (s *Server) confirm(ctx context.Context, o *office) error {
	arrived := time.Now()
	select {
	case o.confirming <- struct{}{}:
		defer func() { <-o.confirming }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if o.confirmedFrom.After(arrived) {
		return nil
	}

	var pings sync.WaitGroup
	defer pings.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	started, servers := time.Now(), s.raftServers()
	votes, voters := make(chan bool, len(servers)), 0
	for _, server := range servers {
		if server.Suffrage == raft.Voter {
			voters++
			pings.Go(func() { votes <- s.termOf(ctx, server.ID) == o.term })
		}
	}
	for agreed, heard := 0, 0; heard < voters; heard++ {
		if <-votes {
			agreed++
		}
		if agreed > voters/2 {
			o.confirmedFrom = started
			return nil
		}
	}
	return rpc.ErrNotLeader
}

// termOf returns 0 for a server that does not answer.
func (s *Server) termOf(ctx context.Context, id raft.ServerID) uint64 {
	if string(id) == s.options.ID {
		return s.raft.CurrentTerm()
	}
	return s.ping(ctx, string(id)).GetTerm()
}

// ping returns nil for a peer that does not answer within askTimeout.
func (s *Server) ping(ctx context.Context, id string) *pb.Pong {
	link := s.options.Peers.LinkTo(id)
	if link == nil {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	pong, err := link.Ping(asking, &pb.PingRequest{})
	if err != nil && ctx.Err() == nil {
		s.logger.Debug("a peer did not answer a ping", "peer", link.Server.Name, "error", err)
	}
	return pong
}
