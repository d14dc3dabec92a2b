// Package connlimit bounds the connections that one client address holds open on a listener.
package connlimit

import (
	"net"
	"net/netip"
	"sync"
)

// Listen wraps a TCP listener. A connection past the limit is passed to refuse, which must not
// block, and then closed. A limit of 0 is none.
func Listen(inner net.Listener, limit int, refuse func(net.Conn)) net.Listener {
	if limit <= 0 {
		return inner
	}
	return &listener{Listener: inner, limit: limit, refuse: refuse, open: map[netip.Addr]int{}}
}

type listener struct {
	net.Listener
	limit  int
	refuse func(net.Conn)

	mu   sync.Mutex
	open map[netip.Addr]int
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		tcp, isTCP := accepted.(*net.TCPConn)
		if err != nil || !isTCP {
			return accepted, err
		}
		client := tcp.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
		if l.count(client, +1) <= l.limit {
			return &conn{tcp, sync.OnceFunc(func() { l.count(client, -1) })}, nil
		}
		l.count(client, -1)
		l.refuse(accepted)
		accepted.Close()
	}
}

func (l *listener) count(client netip.Addr, delta int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.open[client] + delta
	if l.open[client] = n; n == 0 {
		delete(l.open, client)
	}
	return n
}

type conn struct {
	*net.TCPConn
	release func()
}

func (c *conn) Close() error {
	c.release()
	return c.TCPConn.Close()
}
