// Package views keeps the agent's copies of query results. Any number of readers share one view,
// and a view is served only for as long as a server has vouched for it.
package views

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	// A view that nobody has read for idleLife is dropped.
	idleLife   = 2 * time.Minute
	sweepEvery = 5 * time.Second
	// Past either bound, the views read longest ago are dropped early. The bytes are those of the entries on the wire.
	maxViews     = 20_000
	maxViewBytes = 64 << 20
)

// ErrTooMany refuses a query for one more topic while every view is in use.
var ErrTooMany = errors.New("too many different queries are in flight on this agent")

// Servers is what Views needs of an rpcclient.Client.
type Servers interface {
	Fetch(ctx context.Context, query *pb.Query, urgent bool) (*pb.Answer, error)
	Follow(ctx context.Context, subscriptions rpcclient.Subscriptions) error
	Unavailable(lastErr error) error
}

// Views is safe for concurrent use.
type Views struct {
	servers Servers
	clock   clock.Clock
	logger  *slog.Logger

	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
	tasks      sync.WaitGroup
	indexes    indexes
	subscribed subscriptions

	mu    sync.Mutex
	views map[viewKey]*view
}

type viewKey struct {
	topic catalog.Topic
	token string
}

// New returns an empty set of views. Close it once nothing reads any more.
func New(servers Servers, clock clock.Clock, logger *slog.Logger) *Views {
	v := &Views{servers: servers, clock: clock, logger: logger, views: map[viewKey]*view{}, subscribed: newSubscriptions()}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	v.tasks.Go(v.follow)
	v.tasks.Go(func() {
		for wake.Wait(v.ctx, nil, sweepEvery) {
			v.mu.Lock()
			v.sweepLocked(maxViews)
			v.mu.Unlock()
		}
	})
	return v
}

// Close stops all work and waits for it.
func (v *Views) Close() {
	v.cancel()
	v.tasks.Wait()
}

// acquire returns the view for a key, which is kept at least until release.
func (v *Views) acquire(key viewKey) (*view, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	w := v.views[key]
	if w == nil {
		if len(v.views) >= maxViews {
			v.sweepLocked(maxViews * 9 / 10)
		}
		if len(v.views) >= maxViews {
			return nil, ErrTooMany
		}
		w = &view{views: v, key: key}
		v.views[key] = w
	}
	w.readers++
	return w, nil
}

func (v *Views) release(w *view) {
	v.mu.Lock()
	defer v.mu.Unlock()
	w.readers--
	w.lastRead = v.clock.Now()
}

func (v *Views) sweepLocked(keep int) {
	now, bytes := v.clock.Now(), int64(0)
	for _, w := range v.views {
		bytes += w.bytes.Load()
	}
	oldestFirst := slices.SortedFunc(maps.Values(v.views), func(a, b *view) int { return cmp.Compare(a.lastRead, b.lastRead) })
	for _, w := range oldestFirst {
		if w.readers == 0 && (now-w.lastRead > idleLife || len(v.views) > keep || bytes > maxViewBytes) {
			bytes -= w.bytes.Load()
			delete(v.views, w.key)
			v.subscribed.remove(w)
		}
	}
}
