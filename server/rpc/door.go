package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/muster-registry/muster/internal/wake"
)

// An agent knocks before it says anything else, and is told to enter, or to wait.
const (
	knockByte = 'K'
	waitByte  = 'W'
	enterByte = 'E'
	// Instead of entering, it may knock once more, and goes to the back of the queue.
	maxKnocks = 2
)

const (
	// So many agents at a time may be between entering and sending their leases, each for up to turnLimit.
	enterAtOnce = 8
	turnLimit   = 100 * time.Millisecond
	maxWaiting  = 1 << 16
	// An agent is told to wait every remindEvery, which it takes as a sign of life for twice as long.
	remindEvery = 5 * time.Second
)

var errCrowded = errors.New("too many agents are waiting to link")

// door lets agents in a few at a time. A server that has just started is dialled by all of them at once. To serve them
// side by side would make Raft's heartbeats late, and every agent give up and dial again.
type door struct {
	queue  chan *visitor
	opened chan struct{}
}

type visitor struct{ entered, linked wake.One }

func newDoor() door { return door{make(chan *visitor, maxWaiting), make(chan struct{})} }

// usher gives one visitor after another its turn, from when the door is opened until ctx ends.
func (d door) usher(ctx context.Context) {
	select {
	case <-d.opened:
	case <-ctx.Done():
	}
	for {
		select {
		case v := <-d.queue:
			v.entered.Wake()
			wake.Wait(ctx, v.linked, turnLimit)
		case <-ctx.Done():
			return
		}
	}
}

// admit answers a knock, and returns once it is the visitor's turn. To wake linked ends that turn.
func (d door) admit(ctx context.Context, conn io.Writer, linked wake.One) error {
	v, crowded := &visitor{wake.NewOne(), linked}, true
	select {
	case <-d.opened:
		crowded = len(d.queue) >= enterAtOnce
	default:
	}
	select {
	case d.queue <- v:
	default:
		return errCrowded
	}
	reminders := time.NewTicker(remindEvery)
	defer reminders.Stop()
	for ; ; crowded = true {
		if crowded {
			if _, err := conn.Write([]byte{waitByte}); err != nil {
				return err
			}
		}
		select {
		case <-v.entered:
			_, err := conn.Write([]byte{enterByte})
			return err
		case <-reminders.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Linked ends the turn of a call's connection at the door: the server has the agent's leases.
func Linked(ctx context.Context) { originOf(ctx).linked.Wake() }

// enter gets a connection through its server's door. When all servers have started, one link is enough
// to sync and to keep leases alive, so an agent that got one while it queued lets the others go first.
func (c *Client) enter(ctx context.Context, conn net.Conn, waiting func()) error {
	needy, queued := c.entered.Load() == 0, false
	err := knock(ctx, conn, func() {
		queued = true
		waiting()
	})
	if err == nil && needy && queued && c.entered.Load() > 0 {
		return knock(ctx, conn, waiting)
	}
	return err
}

// knock returns once the server says to enter, and calls waiting each time that it says to wait.
func knock(ctx context.Context, conn net.Conn, waiting func()) error {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	word := []byte{knockByte}
	if _, err := conn.Write(word); err != nil {
		return err
	}
	for {
		switch _, err := io.ReadFull(conn, word); {
		case err != nil:
			return fmt.Errorf("wait to be let in: %w", err)
		case word[0] == enterByte:
			return nil
		case word[0] != waitByte:
			return fmt.Errorf("it is not a Muster server's port (first byte %#x)", word[0])
		}
		waiting()
	}
}
