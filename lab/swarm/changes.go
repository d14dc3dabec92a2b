//go:build linux

package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	watchedServices = 10
	// One change in timedEvery is to a watched service. Decoding an answer for each would take the harness a third of a core.
	timedEvery = 5
)

// span is a stretch of time.
type span struct{ from, to time.Time }

func (s span) length() time.Duration    { return s.to.Sub(s.from) }
func (s span) overlaps(other span) bool { return s.from.Before(other.to) && other.from.Before(s.to) }

// stopwatch times status changes from the heartbeat until a watcher has them.
type stopwatch struct {
	mu      sync.Mutex
	pending map[string]change // by instance ID
	done    []span
}

type change struct {
	status pb.Status
	at     time.Time
}

// start refuses an instance whose last change has not arrived: the two could hide each other.
func (w *stopwatch) start(instance string, status pb.Status, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, busy := w.pending[instance]
	if !busy {
		w.pending[instance] = change{status, now}
	}
	return !busy
}

func (w *stopwatch) saw(entries []api.ServiceEntry, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, entry := range entries {
		c, waiting := w.pending[entry.Service.ID]
		if waiting && slices.ContainsFunc(entry.Checks, func(check api.HealthCheck) bool { return check.ServiceID != "" && check.Status == c.status.Word() }) {
			w.done = append(w.done, span{c.at, now})
			delete(w.pending, entry.Service.ID)
		}
	}
}

// read gives the times of the changes that did not and did overlap an election, and counts those that have not arrived.
func (w *stopwatch) read(elections []span) (calm, disturbed []time.Duration, pending int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.done {
		if slices.ContainsFunc(elections, s.overlaps) {
			disturbed = append(disturbed, s.length())
		} else {
			calm = append(calm, s.length())
		}
	}
	return calm, disturbed, len(w.pending)
}

// watch keeps a blocking query open on a real agent until ctx ends.
func (s *swarm) watch(ctx context.Context, service string) {
	for query := (api.Query{}); ctx.Err() == nil; {
		entries, meta, err := s.reader.Client.Health().Service(ctx, service, query)
		if err != nil {
			s.logger.Debug("a watch failed", "service", service, "error", err)
			wake.Wait(ctx, nil, 100*time.Millisecond)
			continue
		}
		s.stopwatch.saw(entries, time.Now())
		query.Index = meta.Index
	}
}

// churn changes statuses at the set rate until ctx ends.
func (s *swarm) churn(ctx context.Context) error {
	watched := map[string]bool{}
	for n := range watchedServices {
		watched[serviceName(n)] = true
	}
	var timed, others []*instance
	for _, i := range s.instances {
		if watched[i.service] {
			timed = append(timed, i)
		} else {
			others = append(others, i)
		}
	}
	return pace(ctx, float64(s.changeRate), func(n int) error {
		if n%timedEvery != 0 && len(others) > 0 {
			i := others[rand.N(len(others))]
			return i.report(ctx, i.next())
		}
		if i := timed[rand.N(len(timed))]; s.stopwatch.start(i.id, i.next(), time.Now()) {
			return i.report(context.WithoutCancel(ctx), i.next())
		}
		return nil
	})
}

// pace calls do with 0, 1, 2 and so on, perSecond times a second, until ctx ends. It catches up if it falls behind.
func pace(ctx context.Context, perSecond float64, do func(n int) error) error {
	started := time.Now()
	for n := 0; wake.Wait(ctx, nil, 2*time.Millisecond); {
		for due := int(time.Since(started).Seconds() * perSecond); n < due; n++ {
			if err := do(n); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
	return nil
}
