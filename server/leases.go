package server

import (
	"context"
	"iter"
	"maps"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/gcpace"
	"github.com/muster-registry/muster/server/internal/feed"
	"github.com/muster-registry/muster/server/lease"
	"github.com/muster-registry/muster/server/rpc"
)

// askTimeout bounds a question to a peer. An answer too late for its judgement still corrects it.
const askTimeout = 500 * time.Millisecond

// leases gives a lease.Table a clock and a lock, and wakes the feeds when it changes.
type leases struct {
	clock clock.Clock
	hub   *feed.Hub

	mu    sync.Mutex
	table *lease.Table
}

func newLeases(clock clock.Clock, server string) *leases {
	l := &leases{clock: clock, table: lease.NewTable(clock.Now(), server)}
	l.hub = feed.NewHub(clock, l)
	return l
}

// with runs use under the lock. The feeds hear of its changes before they can see them in Weakest.
func (l *leases) with(use func(now time.Duration, table *lease.Table)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use(l.clock.Now(), l.table)
	if changed := l.table.TakeChanged(); len(changed) > 0 {
		l.hub.LeasesChanged(maps.Keys(changed))
	}
}

func (l *leases) Verdict(now time.Duration, holder string, check *pb.Check) lease.Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Verdict(now, holder, check)
}

func (l *leases) Weakest(now time.Duration) lease.Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Weakest(now)
}

func (l *leases) Ailing() []lease.Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Ailing()
}

func (l *leases) NodeVerdict(now time.Duration, holder string) lease.Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.NodeVerdict(now, holder)
}

func (l *leases) EarliestNodeDeadline(now time.Duration, holders iter.Seq[string]) lease.Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.EarliestNodeDeadline(now, holders)
}

func (l *leases) Failing(holder, serviceID string) []lease.FailingCheck {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Failing(holder, serviceID)
}

func (l *leases) Withdrawal(node *pb.Node, service *pb.Service) lease.Withdrawal {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Withdrawal(node, service)
}

func (l *leases) MaybeWithdrawn() []lease.Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.MaybeWithdrawn()
}

func (l *leases) highest(holder string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Highest(holder)
}

func (l *leases) judging() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Judging()
}

func (l *leases) silent(holder string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.Silent(holder)
}

func (l *leases) silentAfter(holder string) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table.SilentAfter(holder)
}

// publish makes a catalog current. The table has it first, since a reader of the new catalog may wait for its
// judgement. It is one step, so that the table cannot forget what a reader of the old one still needs.
func (l *leases) publish(state *catalog.State, changes catalog.Changes) {
	l.with(func(now time.Duration, table *lease.Table) {
		table.Apply(now, state, changes)
		l.hub.Publish(state, changes.Places)
	})
}

// replace is publish for a catalog that may differ anywhere from the last.
func (l *leases) replace(state *catalog.State) {
	l.with(func(now time.Duration, table *lease.Table) {
		table.Restore(now, state)
		l.hub.Replace(state)
	})
}

// tickLeases drives the table, and carries its questions to the peers.
func (s *Server) tickLeases(ctx context.Context) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ticker := time.NewTicker(lease.TickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		var question *pb.LeaseQuestion
		s.leases.with(func(now time.Duration, table *lease.Table) { question = table.Tick(now) })
		if s.leases.judging() > manyDue {
			gcpace.Postpone()
		}
		if question == nil {
			continue
		}
		for _, peer := range s.peerLinks() {
			asking.Go(func() { s.ask(ctx, peer, question) })
		}
	}
}

func (s *Server) ask(ctx context.Context, peer *rpc.Link, question *pb.LeaseQuestion) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answer, err := peer.Ask(ctx, question)
	if err != nil {
		s.logger.Debug("a peer did not answer for its leases", "peer", peer.Server.Name, "error", err)
		return
	}
	s.leases.with(func(now time.Duration, table *lease.Table) { table.Learn(now, time.Duration(question.Clock), answer) })
}

// peerLinks lists the open links to the other servers.
func (s *Server) peerLinks() (peers []*rpc.Link) {
	for _, link := range s.options.Peers.Links() {
		if link.Server.Id != s.options.ID {
			peers = append(peers, link)
		}
	}
	return peers
}

// Ask tells a peer what this server knows of some agents' leases.
func (s *service) Ask(ctx context.Context, question *pb.LeaseQuestion) (answer *pb.LeaseAnswer, err error) {
	if err := rpc.RequireServer(ctx); err != nil {
		return nil, err
	}
	s.leases.with(func(now time.Duration, table *lease.Table) { answer = table.Answer(now, question) })
	return answer, nil
}
