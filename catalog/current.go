package catalog

import (
	"sync/atomic"

	"github.com/muster-registry/muster/internal/wake"
)

// Current holds a server's latest State. Only the state machine sets it. It is safe for concurrent use.
type Current struct {
	state   atomic.Pointer[State]
	changed wake.All
}

// NewCurrent starts with an empty catalog.
func NewCurrent() *Current {
	c := &Current{}
	c.state.Store(New())
	return c
}

// State is the catalog now.
func (c *Current) State() *State { return c.state.Load() }

// Set replaces it.
func (c *Current) Set(state *State) {
	c.state.Store(state)
	c.changed.Wake()
}

// Changed is closed by the next Set.
func (c *Current) Changed() <-chan struct{} { return c.changed.Next() }
