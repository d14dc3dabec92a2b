package localstate

import (
	"context"
	"time"

	"github.com/tidwall/btree"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// minCriticalTime is the least DeregisterCriticalServiceAfter, as in Consul: definitions written for it often ask for less.
const minCriticalTime = time.Minute

// timer is when a check's TTL runs out or, if it is critical, when its service is deregistered.
type timer struct {
	when  time.Time
	check string
}

func newTimers() *btree.BTreeG[timer] {
	return btree.NewBTreeGOptions(func(a, b timer) bool {
		order := a.when.Compare(b.when)
		return order < 0 || order == 0 && a.check < b.check
	}, btree.Options{NoLocks: true})
}

func (s *State) setTimer(id string, run *running, c *check) {
	var when time.Time
	switch {
	case c == nil:
	case c.result.status != pb.Status_CRITICAL:
		if c.isTTL() {
			when = c.result.deadline
		}
	case c.ServiceId != "" && c.Definition.DeregisterCriticalServiceAfter > 0:
		when = c.result.criticalSince.Add(max(time.Duration(c.Definition.DeregisterCriticalServiceAfter), minCriticalTime))
		// The service could not show that it is alive while the agent was down.
		if earliest := s.started.Add(goodFor(c.Definition)); when.Before(earliest) {
			when = earliest
		}
	}
	// A heartbeat leaves the timer where it is, which is cheaper than moving it each time. It is set again when it fires.
	if c.isTTL() && c.result.status != pb.Status_CRITICAL && !run.timer.IsZero() && run.timer.Before(when) {
		return
	}
	s.moveTimer(id, run, when)
}

func (s *State) moveTimer(id string, run *running, when time.Time) {
	if !run.timer.IsZero() {
		s.timers.Delete(timer{run.timer, id})
	}
	if run.timer = when; when.IsZero() {
		return
	}
	s.timers.Set(timer{when, id})
	if first, _ := s.timers.Min(); first.check == id {
		s.wakeTimers.Wake()
	}
}

func (s *State) keepTimers(ctx context.Context) {
	for wake.Wait(ctx, s.wakeTimers, s.fireTimers()) {
	}
}

// fireTimers handles all that are due together, and returns the time until the next.
func (s *State) fireTimers() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for {
		first, found := s.timers.Min()
		if !found {
			return time.Hour
		}
		if first.when.After(now) {
			return time.Until(first.when)
		}
		c := s.live.checks[first.check]
		if c.result.status != pb.Status_CRITICAL && now.Before(c.result.deadline) {
			s.moveTimer(c.Id, s.running[c.Id], c.result.deadline)
			continue
		}
		if c.result.status != pb.Status_CRITICAL {
			s.options.Logger.Warn("check missed its TTL", "check", c.Id)
			s.expiries++
			s.publishCheck(now, c.Id, c)
			continue
		}
		// If the removal is saved, this timer goes with it.
		s.moveTimer(c.Id, s.running[c.Id], now.Add(minCriticalTime))
		if latest := s.draft.checks[c.Id]; !s.closed && latest != nil && s.current(latest, now).status == pb.Status_CRITICAL {
			s.options.Logger.Warn("deregistering a service that has been critical for too long", "service", c.ServiceId, "check", c.Id)
			e := s.edit(now)
			e.removeService(c.ServiceId)
			e.submit()
		}
	}
}
