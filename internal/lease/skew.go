package lease

import "time"

// skewWindow is how long a sample counts. Clocks drift, so old ones must go.
const skewWindow = 10 * time.Second

// Skew translates our clock into that of one other process. It errs only towards an earlier time,
// by the fastest recent message's travel, so a delayed message can never extend a deadline.
// The zero value is ready for its first Observe.
type Skew struct {
	current, previous time.Duration // the largest offset in this window, and in the one before
	windowEnd         time.Duration
}

// Observe takes the other clock's reading from a message that arrived now.
func (s *Skew) Observe(now, theirs time.Duration) {
	offset := theirs - now
	switch {
	case s.windowEnd == 0:
		*s = Skew{current: offset, previous: offset, windowEnd: now + skewWindow}
	case now >= s.windowEnd:
		*s = Skew{current: offset, previous: s.current, windowEnd: now + skewWindow}
	default:
		s.current = max(s.current, offset)
	}
}

// Offset is what to add to one of our readings.
func (s *Skew) Offset() time.Duration { return max(s.current, s.previous) }
