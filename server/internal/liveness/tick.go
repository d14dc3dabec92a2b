package liveness

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

// askTimeout bounds a question to a peer. An answer too late for its judgement still corrects it.
const askTimeout = 500 * time.Millisecond

// Peer is a link to another server.
type Peer interface {
	Name() string
	Ask(context.Context, *pb.LeaseQuestion, ...grpc.CallOption) (*pb.LeaseAnswer, error)
}

// Run judges the leases as they fall due, after asking the peers, until ctx ends.
func Run[P Peer](ctx context.Context, leases *Leases, peers func() []P, load func() lease.Load, logger *slog.Logger) {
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
		question := leases.Tick(load())
		if question == nil {
			continue
		}
		for _, peer := range peers() {
			asking.Go(func() {
				if err := leases.ask(ctx, peer, question); err != nil {
					logger.Debug("a peer did not answer for its leases", "peer", peer.Name(), "error", err)
				}
			})
		}
	}
}

// Tick judges what is due. It returns a question for the peers, or nil.
func (l *Leases) Tick(load lease.Load) (question *pb.LeaseQuestion) {
	l.Announce() // a long backlog goes in steps, between which the lock is free
	l.with(func(now time.Duration, table *lease.Table) {
		table.SetLoad(now, load)
		question = table.Tick(now)
	})
	return question
}

func (l *Leases) ask(ctx context.Context, peer Peer, question *pb.LeaseQuestion) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answer, err := peer.Ask(ctx, question)
	if err != nil {
		return err
	}
	l.with(func(now time.Duration, table *lease.Table) { table.Learn(now, time.Duration(question.Clock), answer) })
	return nil
}

// Answer tells a peer what this server knows of some agents' leases.
func (l *Leases) Answer(question *pb.LeaseQuestion) (answer *pb.LeaseAnswer) {
	l.with(func(now time.Duration, table *lease.Table) { answer = table.Answer(now, question) })
	return answer
}
