package election

import (
	"slices"
	"time"
)

const (
	// A stall is remembered for so many seconds.
	stallMemory = 10
	// The longest stalls are left out, so that one hang, or one peer's, does not slow the next failover.
	stallsIgnored = 2
	// A failure is suspected only after so many times the stalls that keep happening.
	stallFactor = 4
)

// stalls remembers the longest delay of each recent second.
type stalls [stallMemory]struct {
	second  int64
	longest time.Duration
}

func (s *stalls) add(now, delay time.Duration) {
	second := int64(now / time.Second)
	slot := &s[second%stallMemory]
	if slot.second != second {
		slot.second, slot.longest = second, 0
	}
	slot.longest = max(slot.longest, delay)
}

// allowance is what to add to a timeout. It is next to nothing on a machine that runs on time.
func (s *stalls) allowance(now time.Duration) time.Duration {
	var recent [stallMemory]time.Duration
	for i, slot := range s {
		if int64(now/time.Second)-slot.second < stallMemory {
			recent[i] = slot.longest
		}
	}
	slices.Sort(recent[:])
	return stallFactor * recent[stallMemory-1-stallsIgnored]
}
