package server

import (
	"context"
	"time"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/lease"
)

const (
	// Every server judges leases by itself, so marks are in no hurry and many can share an entry.
	markEvery       = 250 * time.Millisecond
	departuresEvery = 250 * time.Millisecond
	maxPerEntry     = 2048
	// While more than manyDue leases are being judged, marks wait up to markPatience, and the collector waits too. They would slow the judging.
	manyDue, markPatience = 256, 2 * time.Second
)

// commitMarks records this server's judgements, so that they outlast it.
func (s *Server) commitMarks(ctx context.Context) error {
	for started := time.Now(); s.leases.judging() > manyDue && time.Since(started) < markPatience; {
		if !wake.Wait(ctx, nil, markEvery) {
			return nil
		}
	}
	for {
		var marks []*pb.Mark
		s.leases.with(func(now time.Duration, table *lease.Table) { marks = table.Marks(now, maxPerEntry) })
		if len(marks) == 0 {
			return nil
		}
		state, expired := s.Catalog(), 0
		for _, mark := range marks {
			if mark.Owner.Node = state.NodeOf(mark.Owner.Holder).GetName(); mark.Expiry != nil {
				expired++
			}
		}
		if err := s.propose(&pb.Command{Change: &pb.Command_Marks{Marks: &pb.Marks{Marks: marks}}}); err != nil {
			return err
		}
		s.expiries.Add(uint64(expired))
		s.logger.Info("recorded the state of leases", "expired", expired, "revived", len(marks)-expired, "first_node", marks[0].Owner.Node)
		if len(marks) < maxPerEntry {
			return nil
		}
	}
}

// commitDepartures records the nodes whose lease is over, and removes those that are gone for good.
func (s *Server) commitDepartures() error {
	now, state := time.Now(), s.Catalog()
	var failed, silent []string
	s.leases.with(func(_ time.Duration, table *lease.Table) { failed, silent = table.Failures(), table.AllSilent() })
	departures := &pb.Departures{Time: now.UnixNano()}
	for _, holder := range failed {
		if node := state.NodeOf(holder); node != nil && len(departures.Failed) < maxPerEntry {
			s.logger.Warn("a node has failed: no server has heard its agent within its node_ttl", "node", node.Name, "gossip_sees_it", s.gossipSees(node))
			departures.Failed = append(departures.Failed, &pb.Owner{Node: node.Name, Holder: holder})
		}
	}
	for _, holder := range silent {
		if node := state.NodeOf(holder); node != nil && len(departures.Left) < maxPerEntry && s.goneForGood(now, node, state.Session(holder)) {
			s.logger.Info("removing a node that is gone", "node", node.Name)
			departures.Left = append(departures.Left, &pb.Owner{Node: node.Name, Holder: holder})
		}
	}
	if len(departures.Left)+len(departures.Failed) == 0 {
		return nil
	}
	if err := s.propose(&pb.Command{Change: &pb.Command_Departures{Departures: departures}}); err != nil {
		return err
	}
	s.failures.Add(uint64(len(departures.Failed)))
	return nil
}

// goneForGood reports whether a node whose agent is silent has left, or has been failed for too long.
func (s *Server) goneForGood(now time.Time, node *pb.Node, session *pb.Session) bool {
	status := s.members.Load().status(node)
	longFailed := session.FailedAt != 0 && now.Sub(time.Unix(0, session.FailedAt)) > s.options.ReconnectTimeout
	return status == Left || status == Failed && longFailed
}

func (s *Server) gossipSees(node *pb.Node) bool { return s.members.Load().status(node) == Alive }

func (s *Server) removeAgent(node *pb.Node) error {
	left := []*pb.Owner{{Node: node.Name, Holder: node.Holder}}
	return s.propose(&pb.Command{Change: &pb.Command_Departures{Departures: &pb.Departures{Left: left}}})
}
