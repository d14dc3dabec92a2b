package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// ConnectTimeout is short, so that a healed network is noticed by a new SYN and not by TCP's back-off.
const ConnectTimeout = 600 * time.Millisecond

// Security gives the TLS settings of the server port. It is asked for each connection, so that certificates can be reloaded.
type Security interface {
	// Outgoing is nil to dial in the clear.
	Outgoing() *tls.Config
	// Incoming is nil if TLS is not offered. With required, nothing else is accepted.
	Incoming() (config *tls.Config, required bool)
	// IsServer reports whether a peer may act as a server. The state is nil for a connection in the clear.
	IsServer(*tls.ConnectionState) bool
	// VerifiesServers reports whether IsServer can tell, and whether the servers that are dialled are checked too.
	VerifiesServers() bool
}

// Dialer connects to server ports.
type Dialer struct {
	// From is the address that connections leave from, unless it is unspecified.
	From netip.Addr
	// Security may be nil.
	Security Security
	// Wrap, if set, stands between the node and each connection that it makes.
	Wrap func(net.Conn) net.Conn
}

// DialTCP connects from the Dialer's address, with no TLS.
func (d Dialer) DialTCP(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: timeout}
	to, err := netip.ParseAddrPort(address)
	if err == nil && d.From.IsValid() && !d.From.IsUnspecified() && d.From.Is4() == to.Addr().Unmap().Is4() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(d.From, 0))
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err == nil && d.Wrap != nil {
		conn = d.Wrap(conn)
	}
	return conn, err
}

// Dial connects to a server port.
func (d Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := d.DialTCP(ctx, address, ConnectTimeout)
	if err != nil {
		return nil, err
	}
	return d.Secure(ctx, conn)
}

// Secure does the TLS handshake, if there is to be one. It closes the connection if it fails.
func (d Dialer) Secure(ctx context.Context, conn net.Conn) (net.Conn, error) {
	if d.Security == nil {
		return conn, nil
	}
	config := d.Security.Outgoing()
	if config == nil {
		return conn, nil
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("TLS handshake with %s: %w", conn.RemoteAddr(), err), IgnoreClosed(conn.Close()))
	}
	return secure, nil
}

// CloseWith returns a connection that is closed when ctx ends, for libraries that take no context.
func CloseWith(ctx context.Context, conn net.Conn) net.Conn {
	return &ownedConn{conn, context.AfterFunc(ctx, func() { conn.Close() })}
}

type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c *ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}

// IgnoreClosed returns nil for the error of closing a connection twice.
func IgnoreClosed(err error) error {
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
