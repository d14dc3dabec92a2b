package listener

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

const maxWaiting = 1 << 16

var errCrowded = errors.New("too many agents are waiting to link")

// admissionQueue lets agents in a few at a time. To serve them all side by side would make Raft's heartbeats late,
// and every agent give up and dial again.
type admissionQueue struct {
	waiting chan *ticket
	opened  chan struct{}
}

// ticket is one agent's place. Its turn starts with admitted, and ends with linked.
type ticket struct{ admitted, linked wake.One }

func newAdmissionQueue() admissionQueue {
	return admissionQueue{make(chan *ticket, maxWaiting), make(chan struct{})}
}

// admitLoop gives one agent after another its turn, from when the queue is opened until ctx ends.
func (q admissionQueue) admitLoop(ctx context.Context) {
	select {
	case <-q.opened:
	case <-ctx.Done():
	}
	for {
		select {
		case t := <-q.waiting:
			t.admitted.Wake()
			wake.Wait(ctx, t.linked, pacing.AdmissionTurn)
		case <-ctx.Done():
			return
		}
	}
}

// await answers a request for admission, and returns once it is that agent's turn. To wake linked ends the turn.
func (q admissionQueue) await(ctx context.Context, conn io.Writer, linked wake.One) error {
	t, crowded := &ticket{wake.NewOne(), linked}, true
	select {
	case <-q.opened:
		crowded = len(q.waiting) >= pacing.AdmitAtOnce
	default:
	}
	select {
	case q.waiting <- t:
	default:
		return errCrowded
	}
	reminders := time.NewTicker(rpc.RemindEvery)
	defer reminders.Stop()
	for ; ; crowded = true {
		if crowded {
			if _, err := conn.Write([]byte{rpc.WaitByte}); err != nil {
				return err
			}
		}
		select {
		case <-t.admitted:
			_, err := conn.Write([]byte{rpc.EnterByte})
			return err
		case <-reminders.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Linked ends the turn of a call's connection in the admission queue: the server has the agent's leases.
func Linked(ctx context.Context) { originOf(ctx).linked.Wake() }
