//go:build linux

package main

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	dialsAtOnce = 64
	// A dial that fails keeps its turn for this long.
	redialAfter = 500 * time.Millisecond
)

// network lets only a few agents dial a server at a time. Thousands of machines that try a dead server four
// times a second do not notice it, but in one process that takes both cores, and starves the servers.
type network struct{ turns map[string]chan struct{} }

func newNetwork(servers []string) *network {
	n := &network{turns: map[string]chan struct{}{}}
	for _, address := range servers {
		n.turns[address] = make(chan struct{}, dialsAtOnce)
	}
	return n
}

// queuedDialer waits for its turn on a network.
type queuedDialer struct {
	rpc.Dialer
	network *network
}

func (d queuedDialer) DialTCP(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	n := d.network
	select {
	case n.turns[address] <- struct{}{}:
		defer func() { <-n.turns[address] }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := d.Dialer.DialTCP(ctx, address, timeout)
	if err != nil {
		wake.Wait(ctx, nil, redialAfter)
	}
	return conn, err
}

// wire is what the connections of one agent share.
type wire struct {
	// wrote is when the agent last sent a server anything, in Unix nanoseconds.
	wrote atomic.Int64
	// cut keeps a dying agent from closing its streams, which would count as a message.
	cut atomic.Bool
}

// timedConn notes when it is written to.
type timedConn struct {
	net.Conn
	*wire
}

func (c timedConn) Write(data []byte) (int, error) {
	if c.cut.Load() {
		return 0, net.ErrClosed
	}
	c.wrote.Store(time.Now().UnixNano())
	return c.Conn.Write(data)
}

// noSecret lets the observer link as a server does, ahead of the agents.
type noSecret struct{}

func (noSecret) ServerSecret() ([]byte, bool, error) { return nil, false, nil }
func (noSecret) SetServerSecret([]byte, bool) error  { return errors.ErrUnsupported }
