// Package connlimit bounds accepted connections, in all and for each client address. At a bound, the
// connection that has been idle longest makes room, and the less urgent uses are refused first.
package connlimit

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// minIdle gives a new connection time to be read, and a used one time to send its reply, before it may be closed.
	minIdle = 10 * time.Millisecond
	// Beyond what waiting uses may hold, a bound keeps a quarter, within these, for the other uses.
	minSpare, maxSpare = 4, 1024
	warnEvery          = 10 * time.Second
)

// ErrFull marks the refusal of a connection, or of a use of one.
var ErrFull = errors.New("too many connections")

// Pool is a number of connections, which several listeners may share.
type Pool struct {
	logger          *slog.Logger
	warning         rate.Sometimes
	closed, refused atomic.Uint64

	mu      sync.Mutex
	all     group
	clients map[client]*group
	waiting queue // the connections in use for Wait, longest first
}

// client is one address on one listener.
type client struct {
	listener *Options
	address  netip.Addr
}

// group is the connections under one bound.
type group struct {
	// Connections in lasting use stay within limit, and all within limit and spare.
	limit, spare int
	full         error

	open, lasting int
	idle          queue // longest first
}

func (g *group) busy() int { return g.open - g.idle.length }

func (g *group) crowded() bool { return g.open > g.limit+g.spare/2 }

// NewPool returns a pool that never has more than size connections open.
func NewPool(size int, logger *slog.Logger) *Pool {
	spare := spareOf(size)
	full := fmt.Errorf("%w for this agent's open files, of which %d are for these; raise its limit (ulimit -n, LimitNOFILE or limits.open_files)", ErrFull, size)
	return &Pool{
		logger: logger, warning: rate.Sometimes{Interval: warnEvery},
		all: group{limit: size - spare, spare: spare, full: full}, clients: map[client]*group{},
	}
}

func spareOf(limit int) int { return min(max(limit/4, minSpare), maxSpare) }

// Shed counts the connections that were closed to make room, and the connections and uses that were refused.
func (p *Pool) Shed() (closed, refused uint64) { return p.closed.Load(), p.refused.Load() }

// admit finds a place for a connection, which starts out idle. It waits for minIdle at most.
func (p *Pool) admit(conn net.Conn, options *Options) (*Slot, error) {
	s := &Slot{pool: p, conn: conn, from: client{listener: options}}
	if tcp, ok := conn.RemoteAddr().(*net.TCPAddr); ok && options.PerClient > 0 {
		s.from.address = tcp.AddrPort().Addr()
	}
	room := p.place(s)
	if room.wait > 0 {
		time.Sleep(room.wait)
		room = p.place(s)
	}
	if room.victim != nil {
		p.evict(room.victim, room.cause)
	} else if room.cause != nil {
		return nil, p.refuse(s, room.cause)
	}
	return s, nil
}

// room is the outcome of looking for a place. With a cause and no victim, there is none.
type room struct {
	cause  error         // the bound that was reached
	victim *Slot         // whose place was taken
	wait   time.Duration // when there may be one
}

func (p *Pool) place(s *Slot) (r room) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range []*group{p.clients[s.from], &p.all} {
		if g == nil || g.open < g.limit+g.spare {
			continue
		}
		oldest := g.idle.first()
		if oldest == nil {
			return room{cause: g.full}
		}
		if wait := minIdle - time.Since(oldest.idleSince); wait > 0 {
			return room{cause: g.full, wait: wait}
		}
		p.removeLocked(oldest)
		r = room{cause: g.full, victim: oldest}
	}
	p.addLocked(s)
	return r
}

func (p *Pool) addLocked(s *Slot) {
	s.places = []*place{{group: &p.all}}
	if s.from.address.IsValid() {
		if p.clients[s.from] == nil {
			options := s.from.listener
			full := fmt.Errorf("%w from this client; see %s", ErrFull, options.PerClientKey)
			p.clients[s.from] = &group{limit: options.PerClient, spare: spareOf(options.PerClient), full: full}
		}
		s.places = append(s.places, &place{group: p.clients[s.from]})
	}
	for _, at := range s.places {
		at.group.open++
	}
	s.becomeLocked(idle)
}

func (p *Pool) removeLocked(s *Slot) {
	if s.use == gone {
		return
	}
	s.becomeLocked(gone)
	for _, at := range s.places {
		at.group.open--
	}
	if g := p.clients[s.from]; g != nil && g.open == 0 {
		delete(p.clients, s.from)
	}
}

// evict closes a connection that has been removed.
func (p *Pool) evict(s *Slot, cause error) {
	p.closed.Add(1)
	p.warn("closed a connection to make room", s, cause)
	if !s.used {
		s.from.listener.tell(s.conn, cause)
	}
	s.conn.Close()
}

func (p *Pool) refuse(s *Slot, cause error) error {
	p.refused.Add(1)
	p.warn("refused a connection or a request", s, cause)
	return cause
}

func (p *Pool) warn(what string, s *Slot, cause error) {
	p.warning.Do(func() {
		p.logger.Warn(what, "from", s.conn.RemoteAddr().String(), "to", s.conn.LocalAddr().String(), "cause", cause)
	})
}
