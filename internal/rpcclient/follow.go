package rpcclient

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	// A stream that is quiet for this long has missed its tick.
	followSilence = rpc.FollowTick + pacing.MinHedgeAfter
	// followClockEvery keeps the server's idea of our clock fresh.
	followClockEvery = time.Second
)

var (
	errMissedTick   = errors.New("the server missed a tick")
	errBetterServer = errors.New("there is a better server to follow")
)

// Subscriptions is the agent's side of a Follow stream.
type Subscriptions interface {
	// Pending returns what to subscribe to and unsubscribe from, and a channel that is ready when
	// there may be more. With all, it starts over for a new stream.
	Pending(all bool) (*pb.FollowUp, <-chan struct{})
	Update(*pb.Update) error
	Renew(*pb.Answer)
}

// Follow streams updates from the best server, which is the leader if it can be reached. It returns
// when that server fails or is no longer the best: call it again.
func (c *Client) Follow(ctx context.Context, subscriptions Subscriptions) error {
	changed, links := c.Changed(), c.Links()
	if len(links) == 0 {
		wake.Wait(ctx, changed, time.Second)
		return c.Unavailable(nil)
	}
	l := links[0]
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	parts, ctx := errgroup.WithContext(ctx)
	stream, err := l.Follow(ctx)
	if err != nil {
		return rpc.Decode(err)
	}
	heard := wake.NewOne()

	parts.Go(func() error {
		for all := true; ctx.Err() == nil; all = false {
			up, more := subscriptions.Pending(all)
			up.Clock = int64(c.clock.Now())
			if err := stream.Send(up); err != nil {
				return err
			}
			wake.Wait(ctx, more, followClockEvery)
		}
		return ctx.Err()
	})
	parts.Go(func() error {
		for {
			down, err := stream.Recv()
			if err != nil {
				return rpc.Decode(err)
			}
			heard.Wake()
			if err := c.deliver(l, down, subscriptions); err != nil {
				return err
			}
		}
	})
	parts.Go(func() error { return c.supervise(ctx, l, heard) })
	return parts.Wait()
}

func (c *Client) deliver(from *Link, down *pb.FollowDown, subscriptions Subscriptions) error {
	for _, update := range down.Updates {
		if err := subscriptions.Update(update); err != nil {
			return err
		}
		// The pieces will come from the best server, and no other could go on from there.
		if update.TooLarge {
			if links := c.Links(); len(links) > 0 && links[0] != from {
				return errBetterServer
			}
		}
	}
	if down.Renewal != nil {
		subscriptions.Renew(down.Renewal)
	}
	return nil
}

// supervise returns once there is a reason to follow another server, and another to follow.
func (c *Client) supervise(ctx context.Context, l *Link, heard <-chan struct{}) error {
	silence := time.NewTimer(followSilence)
	defer silence.Stop()
	for changed := c.Changed(); ; {
		select {
		case <-heard:
			silence.Reset(followSilence)
		case <-silence.C:
			// A server that is only busy with a large answer acknowledges this, and is left alone.
			quiet := l.Suspect()
			l.doubt(quiet)
			if quiet && len(c.Links()) > 1 {
				return errMissedTick
			}
			silence.Reset(suspectAfter + retryAfter)
		case <-changed:
			changed = c.Changed()
			if links := c.Links(); len(links) > 0 && links[0] != l && links[0].Server.Id == c.Status().GetLeader() {
				return errBetterServer
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
