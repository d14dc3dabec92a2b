package connlimit

import (
	"net"
	"sync"
)

// Options are one listener's settings.
type Options struct {
	// PerClient bounds the connections of one address that are in lasting use. It may have a quarter more open. 0 is no bound.
	PerClient int
	// PerClientKey is the config key that a refusal names.
	PerClientKey string
	// Tell, if set, may write why to a connection that is about to be closed unused. It must not block.
	Tell func(conn net.Conn, cause error)
}

func (o *Options) tell(conn net.Conn, cause error) {
	if o.Tell != nil {
		o.Tell(conn, cause)
	}
}

// Listen puts a listener's connections in the pool. A nil Pool bounds nothing.
func (p *Pool) Listen(inner net.Listener, options Options) net.Listener {
	if p == nil {
		return inner
	}
	return &listener{inner, p, options}
}

type listener struct {
	net.Listener
	pool    *Pool
	options Options
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if conn, ok := l.pool.add(accepted, &l.options); ok {
			return conn, nil
		}
	}
}

// Add puts in the pool a connection that something else has accepted, or closes it if there is no room.
func (p *Pool) Add(accepted net.Conn) (conn net.Conn, ok bool) { return p.add(accepted, &Options{}) }

func (p *Pool) add(accepted net.Conn, options *Options) (net.Conn, bool) {
	s, err := p.admit(accepted, options)
	if err != nil {
		options.tell(accepted, err)
		accepted.Close()
		return nil, false
	}
	// Embedding the concrete types keeps their vectored writes and CloseWrite.
	switch inner := accepted.(type) {
	case *net.TCPConn:
		return tcpConn{inner, s}, true
	case *net.UnixConn:
		return unixConn{inner, s}, true
	default:
		return otherConn{inner, s}, true
	}
}

type (
	tcpConn struct {
		*net.TCPConn
		*Slot
	}
	unixConn struct {
		*net.UnixConn
		*Slot
	}
	otherConn struct {
		net.Conn
		*Slot
	}
)

func (c tcpConn) Close() error   { return c.closeConn() }
func (c unixConn) Close() error  { return c.closeConn() }
func (c otherConn) Close() error { return c.closeConn() }

func (s *Slot) closeConn() error {
	s.release()
	return s.conn.Close()
}

func (s *Slot) slot() *Slot { return s }

// SlotOf finds a connection's place, also through wrappers that have a NetConn method. It is nil if there is none.
func SlotOf(conn net.Conn) *Slot {
	switch c := conn.(type) {
	case interface{ slot() *Slot }:
		return c.slot()
	case interface{ NetConn() net.Conn }:
		return SlotOf(c.NetConn())
	default:
		return nil
	}
}

// KeepOnceAnswered makes a connection Urgent for good when it is first written to. It is for a protocol
// that a library speaks, where an answer is the only sign of a real peer.
func (s *Slot) KeepOnceAnswered(conn net.Conn) net.Conn {
	return answeredConn{conn, s, sync.OnceValue(func() error { return s.Use(Urgent) })}
}

type answeredConn struct {
	net.Conn
	slot *Slot
	keep func() error
}

// Read counts as activity, since a first request may be as long as a snapshot.
func (c answeredConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	c.slot.touch()
	return n, err
}

func (c answeredConn) Write(data []byte) (int, error) {
	if err := c.keep(); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
