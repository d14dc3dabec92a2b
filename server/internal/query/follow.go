package query

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/server/internal/feed"
)

// maxSubscriptions bounds one stream, above the number of views that an agent keeps.
const maxSubscriptions = 1 << 15

// Follow streams the answers for many topics. A slow reader gets fewer, larger ones: nothing is queued for it.
func (s *Service) Follow(stream pb.Registry_FollowServer) error {
	type arrival struct {
		up *pb.FollowUp
		at time.Duration
	}
	arrivals := make(chan arrival)
	halves, ctx := errgroup.WithContext(stream.Context())
	halves.Go(func() error {
		for {
			up, err := stream.Recv()
			if err != nil {
				return err
			}
			select {
			case arrivals <- arrival{up, s.Clock.Now()}:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	halves.Go(func() error {
		f := &subscriber{service: s, watcher: s.Feeds.NewWatcher(), byID: map[uint64]*subscription{}, byFeed: map[*feed.Feed]map[uint64]struct{}{}}
		defer f.close()
		ticker := time.NewTicker(rpc.FollowTick)
		defer ticker.Stop()
		for {
			var down *pb.FollowDown
			select {
			case a := <-arrivals:
				f.skew.Observe(a.at, time.Duration(a.up.Clock))
				down = f.change(a.up)
			case <-f.watcher.Woken:
				down = f.changed()
			case <-ticker.C:
				down = f.tick()
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			if down == nil {
				continue
			}
			if err := stream.Send(down); err != nil {
				return err
			}
		}
	})
	return halves.Wait()
}

// subscriber is the server's side of one Follow stream.
type subscriber struct {
	service *Service
	watcher *feed.Watcher
	skew    lease.Skew
	byID    map[uint64]*subscription
	byFeed  map[*feed.Feed]map[uint64]struct{}
	updates []*pb.Update // for the next message
}

type subscription struct {
	feed  *feed.Feed
	query *pb.Query // its cursor moves with each answer
}

func (f *subscriber) change(up *pb.FollowUp) *pb.FollowDown {
	for _, id := range up.Unsubscribe {
		f.unsubscribe(id)
	}
	for id, query := range up.Subscribe {
		f.unsubscribe(id)
		if len(f.byID) >= maxSubscriptions {
			continue // the view will run out, and be fetched instead
		}
		topic, err := openTopic(f.watcher, query.GetTopic())
		if err != nil {
			f.service.Logger.Debug("refused a subscription; a fetch will tell the agent why", "error", err)
			continue
		}
		f.byID[id] = (&subscription{topic, query})
		if f.byFeed[topic] == nil {
			f.byFeed[topic] = map[uint64]struct{}{}
		}
		f.byFeed[topic][id] = struct{}{}
		f.update(id)
	}
	return f.message()
}

func (f *subscriber) unsubscribe(id uint64) {
	sub := f.byID[id]
	if sub == nil {
		return
	}
	f.watcher.Close(sub.feed)
	delete(f.byID, id)
	delete(f.byFeed[sub.feed], id)
	if len(f.byFeed[sub.feed]) == 0 {
		delete(f.byFeed, sub.feed)
	}
}

func (f *subscriber) close() {
	for id := range f.byID {
		f.unsubscribe(id)
	}
}

func (f *subscriber) changed() *pb.FollowDown {
	for topic := range f.watcher.TakeDirty() {
		for id := range f.byFeed[topic] {
			f.update(id)
		}
	}
	return f.message()
}

// tick vouches again for every view. It is also what brings a change of ACLs to them.
func (f *subscriber) tick() *pb.FollowDown {
	for id := range f.byID {
		f.update(id)
	}
	if down := f.message(); down != nil {
		return down
	}
	return &pb.FollowDown{}
}

func (f *subscriber) update(id uint64) {
	sub := f.byID[id]
	if f.service.behind(sub.query) {
		return
	}
	switch answer, err := f.service.answer(sub.feed, sub.query, f.skew.Offset()); {
	case errors.Is(err, acl.ErrNotFound):
		f.unsubscribe(id)
		f.updates = append(f.updates, &pb.Update{Subscription: id})
	case err != nil:
		f.service.Logger.Debug("cannot answer a subscription; a fetch will tell the agent why", "error", err)
	case answer != nil:
		sub.query.Cursor = answer.Cursor
		f.updates = append(f.updates, &pb.Update{Subscription: id, Answer: answer})
	}
}

func (f *subscriber) message() *pb.FollowDown {
	if len(f.updates) == 0 {
		return nil
	}
	down := &pb.FollowDown{Updates: f.updates}
	f.updates = nil
	return down
}
