// Package clock reads a node's monotonic clock as a number that can travel in a message.
package clock

import (
	"math/rand/v2"
	"time"
)

// Clock counts from an arbitrary origin, so readings of two Clocks cannot be compared.
type Clock struct{ origin time.Time }

// New returns a Clock whose origin is up to a day ago. Code that mixes up two nodes'
// readings is then wrong by hours in every test, not by milliseconds in production.
func New() Clock {
	return Clock{origin: time.Now().Add(-time.Hour - rand.N(23*time.Hour))}
}

// Now is the current reading. It is always positive.
func (c Clock) Now() time.Duration { return time.Since(c.origin) }

// At is the reading at t, which must carry a monotonic time to be proof against a stepped wall clock.
func (c Clock) At(t time.Time) time.Duration { return t.Sub(c.origin) }
