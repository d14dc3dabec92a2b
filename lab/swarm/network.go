//go:build linux

package main

import (
	"context"
	"net"
	"time"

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

func (n *network) queue(ctx context.Context, address string, dial func() (net.Conn, error)) (net.Conn, error) {
	select {
	case n.turns[address] <- struct{}{}:
		defer func() { <-n.turns[address] }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := dial()
	if err != nil {
		wake.Wait(ctx, nil, redialAfter)
	}
	return conn, err
}
