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

// commitDepartures fails or removes nodes. Gossip alone is not enough for either: it also loses nodes that are only busy.
func (s *Server) commitDepartures() error {
	now, gossip, state := time.Now(), s.members.Load(), s.Catalog()
	departures := &pb.Departures{Time: now.UnixNano()}
	var silent []string
	s.leases.with(func(_ time.Duration, table *lease.Table) { silent = table.AllSilent() })
	for _, holder := range silent {
		node, session := state.NodeOf(holder), state.Session(holder)
		if node == nil {
			continue
		}
		owner := &pb.Owner{Node: node.Name, Holder: holder}
		switch status := gossip.status(node); {
		case status == Alive:
		case status == Left, session.FailedAt != 0 && now.Sub(time.Unix(0, session.FailedAt)) > s.options.ReconnectTimeout:
			s.logger.Info("removing a node that is gone", "node", node.Name)
			departures.Left = append(departures.Left, owner)
		case session.FailedAt == 0:
			s.logger.Warn("a node has failed", "node", node.Name)
			departures.Failed = append(departures.Failed, owner)
		}
		if len(departures.Left)+len(departures.Failed) == maxPerEntry {
			break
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

func (s *Server) removeAgent(node *pb.Node) error {
	left := []*pb.Owner{{Node: node.Name, Holder: node.Holder}}
	return s.propose(&pb.Command{Change: &pb.Command_Departures{Departures: &pb.Departures{Left: left}}})
}
