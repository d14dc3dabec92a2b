package rpcclient

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

// errNoKeysYet is of a kind that is tried again, since a new cluster raises its level just after its first election.
var errNoKeysYet = errkind.Errorf(errkind.ErrNotLeader, "keys and sessions are %v", errkind.ErrLevel)

// requireKeys keeps a call from a server that may not know it.
func (l *Link) requireKeys() error {
	switch status := l.Status(); {
	case !status.Ready:
		return errkind.Errorf(errkind.ErrNotLeader, "%v", errkind.ErrNotCaughtUp)
	case catalog.Level(status.Level) < catalog.LevelKeys:
		return errNoKeysYet
	}
	return nil
}

// WriteKeys has the leader commit some transactions.
func (c *Client) WriteKeys(ctx context.Context, writes *pb.KeyWrites) (*pb.Outcomes, error) {
	return once(ctx, c, func(ctx context.Context, l *Link) (*pb.Outcomes, error) {
		if err := l.requireKeys(); err != nil {
			return nil, err
		}
		return l.WriteKeys(ctx, writes)
	})
}

// RenewSession fails with errkind.ErrNotFound for a session that has ended.
func (c *Client) RenewSession(ctx context.Context, request *pb.RenewRequest) (*pb.Session, error) {
	return hedged[*pb.Session]{call: func(ctx context.Context, l *Link, _ func()) (*pb.Session, error) {
		if err := l.requireKeys(); err != nil {
			return nil, err
		}
		return l.RenewSession(ctx, request)
	}}.run(ctx, c)
}

// ReadKeys returns all messages of one server's answer. It tells admit of each as it comes, and gives up if that fails.
func (c *Client) ReadKeys(ctx context.Context, queries *pb.KeyQueries, admit func(*pb.KeyAnswers) error) ([]*pb.KeyAnswers, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	messages, err := hedged[[]*pb.KeyAnswers]{
		secondBest: func(messages []*pb.KeyAnswers) bool { return messages[0].Isolated },
		call: func(ctx context.Context, l *Link, progress func()) (messages []*pb.KeyAnswers, err error) {
			if err := l.requireKeys(); err != nil {
				return nil, err
			}
			err = l.ReadKeysTo(ctx, queries, func(message *pb.KeyAnswers) error {
				progress()
				messages = append(messages, message)
				if err := admit(message); err != nil {
					giveUp(err)
				}
				return nil
			})
			if err == nil && len(messages) == 0 {
				err = io.ErrUnexpectedEOF
			}
			return messages, err
		},
	}.run(ctx, c)
	if cause := context.Cause(ctx); err != nil && !errors.Is(cause, ctx.Err()) {
		return nil, cause
	}
	return messages, err
}

// ReadKeysTo asks this one server, and passes each message of its answer to take.
func (l *Link) ReadKeysTo(ctx context.Context, queries *pb.KeyQueries, take func(*pb.KeyAnswers) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := l.ReadKeys(ctx, queries)
	for err == nil {
		var message *pb.KeyAnswers
		message, err = stream.Recv()
		if err == nil {
			err = take(message)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return rpc.Decode(err)
}

// KeyWatches is the agent's side of a WatchKeys stream.
type KeyWatches interface {
	// Pending is like that of Subscriptions.
	Pending(all bool) (*pb.KeyWatchUp, <-chan struct{})
	Fire(ids []uint64)
}

// WatchKeys is Follow for keys and sessions.
func (c *Client) WatchKeys(ctx context.Context, watches KeyWatches) error {
	changed, links := c.Changed(), c.Links()
	if len(links) == 0 || links[0].requireKeys() != nil {
		wake.Wait(ctx, changed, time.Second)
		return c.Unavailable(nil)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	parts, ctx := errgroup.WithContext(ctx)
	stream, err := links[0].WatchKeys(ctx)
	if err != nil {
		return rpc.Decode(err)
	}
	heard := wake.NewOne()
	parts.Go(func() error {
		for all := true; ctx.Err() == nil; all = false {
			up, more := watches.Pending(all)
			if err := stream.Send(up); err != nil {
				return err
			}
			wake.Wait(ctx, more, time.Hour)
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
			watches.Fire(down.Fired)
		}
	})
	parts.Go(func() error { return c.supervise(ctx, links[0], heard) })
	return parts.Wait()
}
