package kv

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/auth"
)

// maxWatches bounds one stream, above the blocking queries that an agent takes.
const maxWatches = 1 << 15

// Stream is an agent's call that carries its watches.
type Stream interface {
	Context() context.Context
	Recv() (*pb.KeyWatchUp, error)
	Send(*pb.KeyWatchDown) error
}

// Watch serves a stream until it fails.
func (s *Service) Watch(watches *Watches, stream Stream) error {
	arrivals := make(chan *pb.KeyWatchUp)
	halves, ctx := errgroup.WithContext(stream.Context())
	halves.Go(func() error {
		for {
			up, err := stream.Recv()
			if err != nil {
				return err
			}
			select {
			case arrivals <- up:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	halves.Go(func() error {
		w := &watcher{Service: s, watches: watches, box: mailbox{woken: wake.NewOne()}, byID: map[uint64]*watch{}, byToken: map[string]*holder{}}
		defer w.close()
		return w.serve(ctx, arrivals, stream.Send)
	})
	return halves.Wait()
}

// watcher is the server's side of one stream.
type watcher struct {
	*Service
	watches *Watches
	box     mailbox
	byID    map[uint64]*watch
	byToken map[string]*holder
	fired   []uint64
	// refused fire at the next tick. A server that has yet to learn of a token would otherwise keep its agent asking.
	refused []uint64
}

// holder is a token with the rights that it had when its watches began.
type holder struct {
	rights  uint64
	watches map[*watch]struct{}
}

func (w *watcher) serve(ctx context.Context, arrivals <-chan *pb.KeyWatchUp, send func(*pb.KeyWatchDown) error) error {
	ticker := time.NewTicker(rpc.FollowTick)
	defer ticker.Stop()
	for {
		ticked := false
		select {
		case up := <-arrivals:
			w.change(up)
		case <-w.box.woken:
			for _, watch := range w.watches.takeFired(&w.box) {
				w.fire(watch)
			}
		case <-ticker.C:
			w.reviewTokens()
			w.fired, w.refused = append(w.fired, w.refused...), nil
			ticked = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if ticked || len(w.fired) > 0 {
			if err := send(&pb.KeyWatchDown{Fired: w.fired}); err != nil {
				return err
			}
			w.fired = nil
		}
	}
}

func (w *watcher) change(up *pb.KeyWatchUp) {
	for _, id := range up.Remove {
		w.drop(w.byID[id])
	}
	for id, given := range up.Add {
		w.drop(w.byID[id])
		if len(w.byID)+len(w.refused) < maxWatches && len(given.Query.GetName()) <= catalog.MaxKeyBytes {
			w.add(id, given)
		} else {
			w.fired = append(w.fired, id) // its reader polls instead
		}
	}
}

func (w *watcher) add(id uint64, given *pb.KeyWatch) {
	added := &watch{id: id, target: targetOf(given.Query), token: given.Query.GetToken(), owner: &w.box}
	who, err := w.Auth.Authenticate(w.Catalog.State(), added.token)
	if err != nil || !w.mayWatch(who, added.target) {
		w.refused = append(w.refused, id)
		return
	}
	if w.byToken[added.token] == nil {
		w.byToken[added.token] = &holder{rights: who.Hash, watches: map[*watch]struct{}{}}
	}
	w.byID[id], w.byToken[added.token].watches[added] = added, struct{}{}
	// The catalog is read afterwards, so no change falls between the two.
	w.watches.add(added)
	state := w.Catalog.State()
	if state.Epoch != given.Epoch || added.target.changedSince(state, given.Applied) {
		w.fire(added)
	}
}

// mayWatch lets a watch tell no more than the index of a read would.
func (w *watcher) mayWatch(who *auth.Caller, t target) bool {
	switch t.subject {
	case pb.Subject_SUBJECT_KEY:
		return who.Allows(acl.Key, t.name, acl.Read)
	case pb.Subject_SUBJECT_TREE:
		return w.mayList(who, t.name) == nil
	default:
		return true
	}
}

// reviewTokens fires the watches whose token has gone or has other rights.
func (w *watcher) reviewTokens() {
	state := w.Catalog.State()
	for token, holder := range w.byToken {
		if who, err := w.Auth.Authenticate(state, token); err == nil && who.Hash == holder.rights {
			continue
		}
		for watch := range holder.watches {
			w.fire(watch)
		}
	}
}

func (w *watcher) fire(fired *watch) {
	if w.byID[fired.id] == fired {
		w.drop(fired)
		w.fired = append(w.fired, fired.id)
	}
}

// drop takes nil for one that is gone.
func (w *watcher) drop(dropped *watch) {
	if dropped == nil {
		return
	}
	w.watches.remove(dropped)
	delete(w.byID, dropped.id)
	delete(w.byToken[dropped.token].watches, dropped)
	if len(w.byToken[dropped.token].watches) == 0 {
		delete(w.byToken, dropped.token)
	}
}

func (w *watcher) close() {
	for _, watch := range w.byID {
		w.watches.remove(watch)
	}
}
