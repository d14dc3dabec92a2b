package localstate

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	// A digest goes to the servers at a random time within these bounds after the last one.
	minDigestEvery, maxDigestEvery = 10 * time.Second, 30 * time.Second
	// While registrations keep coming, they wait up to this long to share a Raft entry. Bad news never waits.
	gatherFor = 100 * time.Millisecond
	// pauseAfterError keeps a call that fails at once from spinning.
	pauseAfterError = 100 * time.Millisecond
)

// Cluster is the servers. Its calls try every server for some seconds before they fail, and add the agent's credential.
type Cluster interface {
	Compare(ctx context.Context, sum uint64) (*pb.Comparison, error)
	Sync(ctx context.Context, batch *pb.Batch) (*pb.BatchResult, error)
}

// syncSource is all that a syncer sees of a State. Each call takes the State's lock, so none is held while the servers are called.
type syncSource interface {
	// takeDigest returns one if the State wants a comparison, or if it is due.
	takeDigest(due bool) (sum uint64, ok bool)
	applyComparison(*pb.Comparison)
	// takeBatch may hold back registrations until gatherUntil. With no batch, it says when to ask again, or zero.
	takeBatch(gatherUntil time.Time) (batch *pendingBatch, next time.Time)
	applyBatch(*pendingBatch, *pb.BatchResult)
}

// syncer makes one call to the servers at a time.
type syncer struct {
	source  syncSource
	woken   <-chan struct{}
	cluster Cluster
	logger  *slog.Logger

	pending               *pendingBatch // resent unchanged until it has a result, so that it applies once
	lastBatch, nextDigest time.Time
}

func (s *syncer) run(ctx context.Context) {
	for failing := false; ctx.Err() == nil; {
		err := s.step(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			s.logger.Warn("cannot sync; changes wait on disk until a leader takes them", "error", err)
		case err == nil && failing:
			s.logger.Info("syncing again")
		}
		failing = err != nil
		if failing {
			wake.Wait(ctx, nil, pauseAfterError)
		}
	}
}

// step makes one call, or waits until there may be one to make.
func (s *syncer) step(ctx context.Context) error {
	if s.pending != nil {
		return s.send(ctx)
	}
	if sum, ok := s.source.takeDigest(!time.Now().Before(s.nextDigest)); ok {
		return s.compare(ctx, sum)
	}
	batch, next := s.source.takeBatch(s.lastBatch.Add(gatherFor))
	if batch != nil {
		s.pending, s.lastBatch = batch, time.Now()
		return s.send(ctx)
	}
	if next.IsZero() || s.nextDigest.Before(next) {
		next = s.nextDigest
	}
	wake.Wait(ctx, s.woken, time.Until(next))
	return nil
}

func (s *syncer) compare(ctx context.Context, sum uint64) error {
	comparison, err := s.cluster.Compare(ctx, sum)
	if err != nil {
		s.nextDigest = time.Time{}
		return err
	}
	s.source.applyComparison(comparison)
	stretch := min(max(comparison.Stretch, 1), pacing.MaxDigestStretch)
	s.nextDigest = time.Now().Add(time.Duration(stretch) * (minDigestEvery + rand.N(maxDigestEvery-minDigestEvery)))
	return nil
}

func (s *syncer) send(ctx context.Context) error {
	result, err := s.cluster.Sync(ctx, s.pending.batch)
	if err != nil {
		return err
	}
	s.source.applyBatch(s.pending, result)
	s.pending = nil
	return nil
}
