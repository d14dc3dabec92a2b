package clock

import (
	"sync"
	"sync/atomic"
	"time"
)

// leastJump is how far the wall clock must move against the monotonic one for that to be looked into.
const leastJump = 50 * time.Millisecond

// suspends adds up the time for which the machine was suspended. A suspend shows as the wall clock jumping
// ahead of the monotonic one, and time.Now reads both, so the system is only asked after such a jump.
type suspends struct {
	start time.Time
	// system gives the total since boot, if the system can tell. Otherwise a jump ahead counts, though it may be a step of the wall clock.
	system func() (time.Duration, bool)
	last   atomic.Pointer[jump]
	mu     sync.Mutex // held to replace last
}

// jump is the state after the wall clock last moved against the monotonic one.
type jump struct {
	at     time.Duration // since the start, by the monotonic clock
	lead   time.Duration // of the wall clock
	system time.Duration
	total  time.Duration
}

func newSuspends(start time.Time, system func() (time.Duration, bool)) *suspends {
	s := &suspends{start: start, system: system}
	sinceBoot, _ := system()
	s.last.Store(&jump{system: sinceBoot})
	return s
}

func (s *suspends) total(now time.Time) time.Duration {
	return s.totalAt(now.Sub(s.start), now.Round(0).Sub(s.start))
}

// totalAt takes the time since the start by both clocks.
func (s *suspends) totalAt(monotonic, wall time.Duration) time.Duration {
	lead := wall - monotonic
	if last := s.last.Load(); last.covers(monotonic, lead) {
		return last.total
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.last.Load()
	if last.covers(monotonic, lead) {
		return last.total
	}
	passed := lead - last.lead
	sinceBoot, known := s.system()
	if known {
		passed = sinceBoot - last.system
	}
	next := &jump{at: monotonic, lead: lead, system: sinceBoot, total: last.total + max(passed, 0)}
	s.last.Store(next)
	return next.total
}

// covers is also true of a reading from before the jump, which must not have it counted twice.
func (j *jump) covers(monotonic, lead time.Duration) bool {
	return monotonic < j.at || (lead-j.lead).Abs() < leastJump
}
