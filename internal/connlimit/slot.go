package connlimit

import (
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// Use is what a connection is doing, which decides who gives way.
type Use int

// The uses, from the first to be refused to the last.
const (
	gone Use = iota
	idle
	// Wait is for a reader that waits for a change.
	Wait
	// Link is for an agent's link. It takes the place of a Wait if it must.
	Link
	// Request is for any other request. It may use half of the spare places.
	Request
	// Urgent is for heartbeats, registrations and Raft, and is never refused.
	Urgent
)

// Slot is a connection's place in a Pool. A nil Slot, of a connection that is in none, allows everything.
type Slot struct {
	pool *Pool
	conn net.Conn
	from client

	crowded atomic.Bool

	// Guarded by pool.mu, and fixed once the connection is gone.
	places    []*place // in the whole pool, and then among its client's
	waiting   entry
	use       Use
	used      bool
	idleSince time.Time
}

type place struct {
	group *group
	idle  entry
}

// Use keeps the connection from being closed as idle. It returns an ErrFull if there is no room for
// that use, and net.ErrClosed if it is too late.
func (s *Slot) Use(use Use) error {
	if s == nil {
		return nil
	}
	victim, err := s.begin(use)
	if victim != nil {
		s.pool.evict(victim, s.pool.all.full)
	}
	if errors.Is(err, ErrFull) {
		return s.pool.refuse(s, err)
	}
	return err
}

func (s *Slot) begin(use Use) (victim *Slot, err error) {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.use == gone {
		return nil, net.ErrClosed
	}
	s.used = true
	s.crowded.Store(slices.ContainsFunc(s.places, func(at *place) bool { return at.group.crowded() }))
	for _, at := range s.places {
		if s.fitsLocked(at.group, use) {
			continue
		}
		if at.group != &p.all || use != Link || p.waiting.length == 0 {
			return nil, at.group.full
		}
		victim = p.waiting.first()
	}
	if victim != nil {
		p.removeLocked(victim)
	}
	s.becomeLocked(use)
	return victim, nil
}

func (s *Slot) fitsLocked(g *group, use Use) bool {
	switch use {
	case Wait, Link:
		return g.lasting < g.limit
	case Request:
		return g.busy() < g.limit+g.spare/2
	default:
		return true
	}
}

// Crowded reports whether places were running out at the last Use. Connections that are
// never idle for long must then close of their own accord, or no new one could get in.
func (s *Slot) Crowded() bool { return s != nil && s.crowded.Load() }

// Idle ends a use. The connection may now be closed to make room.
func (s *Slot) Idle() {
	if s == nil {
		return
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.use != gone {
		s.becomeLocked(idle)
	}
}

// touch sends an idle connection to the back of the queue.
func (s *Slot) touch() {
	if s == nil {
		return
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.use == idle {
		s.becomeLocked(idle)
	}
}

func (s *Slot) release() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.pool.removeLocked(s)
}

func (s *Slot) becomeLocked(use Use) {
	for _, at := range s.places {
		switch s.use {
		case idle:
			at.group.idle.remove(&at.idle)
		case Wait, Link:
			at.group.lasting--
		}
		switch use {
		case idle:
			at.group.idle.push(&at.idle, s)
		case Wait, Link:
			at.group.lasting++
		}
	}
	if s.use == Wait {
		s.pool.waiting.remove(&s.waiting)
	}
	switch use {
	case Wait:
		s.pool.waiting.push(&s.waiting, s)
	case idle:
		s.idleSince = time.Now()
	}
	s.use = use
}
