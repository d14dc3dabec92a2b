// Package clock reads a node's monotonic clock as a number that can travel in a message.
// Unlike Go's own, it also runs while the machine is suspended.
package clock

import (
	"math/rand/v2"
	"time"
)

// Clock counts from an arbitrary origin, so readings of two Clocks cannot be compared.
type Clock struct {
	origin    time.Time
	suspended func(now time.Time) time.Duration
}

// New returns a Clock whose origin is up to a day ago. Code that mixes up two nodes'
// readings is then wrong by hours in every test, not by milliseconds in production.
func New() Clock { return WithSuspends(newSuspends(time.Now(), systemSuspended).total) }

// WithSuspends is New with another source for how long the machine has been suspended in all.
func WithSuspends(suspended func(now time.Time) time.Duration) Clock {
	return Clock{time.Now().Add(-time.Hour - rand.N(23*time.Hour)), suspended}
}

// Now is the current reading. It is always positive.
func (c Clock) Now() time.Duration { return c.At(time.Now()) }

// At is the reading at now, which must have just come from time.Now.
func (c Clock) At(now time.Time) time.Duration { return now.Sub(c.origin) + c.suspended(now) }
