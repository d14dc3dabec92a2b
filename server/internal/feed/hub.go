// Package feed turns a server's catalog and leases into answers. For each topic that is being read
// it keeps the current entries in the order of their last change, so that a reader gets only what is new to it.
package feed

import (
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	// A feed that has had no reader for idleLife is dropped. Its next reader gets a whole answer.
	idleLife = time.Minute
	maxFeeds = 200_000
)

// ErrTooMany refuses one more topic.
var ErrTooMany = errors.New("too many different topics are being read on this server")

// Judge is what a Hub needs of the leases.
type Judge interface {
	Verdict(now time.Duration, agent pb.AgentID, check *pb.Check) lease.Verdict
	EarliestDeadline(now time.Duration) lease.Verdict
	NotPassing() []lease.Change

	NodeVerdict(now time.Duration, agent pb.AgentID) lease.Verdict
	EarliestNodeDeadline(now time.Duration, agents iter.Seq[pb.AgentID]) lease.Verdict
	Failing(agent pb.AgentID, serviceID string) []lease.FailingCheck
	Withdrawal(node *pb.Node, service *pb.Service) lease.Withdrawal
	MaybeWithdrawn() []lease.Change
}

// Hub holds all feeds, and the catalog that they show: the two must change in one step. It is safe for concurrent use.
type Hub struct {
	clock clock.Clock
	judge Judge
	state atomic.Pointer[catalog.State]

	mu    sync.Mutex
	feeds map[catalog.Topic]*Feed
	// Until some feed has been read, none needs telling of changes. That spares a server that is catching up.
	read bool
}

// Watcher is told which of the feeds that it has open may have changed.
type Watcher struct {
	// Woken is ready when TakeDirty has something.
	Woken wake.One

	hub *Hub
	// Guarded by hub.mu.
	open  map[*Feed]int
	dirty map[*Feed]struct{}
}

// NewHub starts with an empty catalog.
func NewHub(clock clock.Clock, judge Judge) *Hub {
	h := &Hub{clock: clock, judge: judge, feeds: map[catalog.Topic]*Feed{}}
	h.state.Store(catalog.New())
	return h
}

// State is the current catalog.
func (h *Hub) State() *catalog.State { return h.state.Load() }

// Publish makes a catalog current. Only the topics of the given places wake.
func (h *Hub) Publish(state *catalog.State, places []catalog.InstanceRef) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state.Store(state)
	if !h.read {
		return
	}
	for _, place := range places {
		h.touchLocked(place)
	}
}

// Replace makes a catalog current that may differ anywhere from the last.
func (h *Hub) Replace(state *catalog.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state.Store(state)
	for _, f := range h.feeds {
		f.rebuild = true
		f.wakeLocked()
	}
}

// LeasesChanged wakes the topics that show these items.
func (h *Hub) LeasesChanged(changes iter.Seq[lease.Change]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.read {
		return
	}
	for change := range changes {
		for place := range h.State().InstancesOf(change.Agent, change.Item) {
			h.touchLocked(place)
		}
	}
}

func (h *Hub) touchLocked(place catalog.InstanceRef) {
	for topic, key := range place.Topics() {
		f := h.feeds[topic]
		if f == nil {
			continue
		}
		if !f.rebuild {
			f.dirty[key] = struct{}{}
		}
		if !f.woken {
			f.wakeLocked()
		}
	}
}

// Sweep drops idle feeds. Call it every few seconds.
func (h *Hub) Sweep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.clock.Now()
	for topic, f := range h.feeds {
		if len(f.watchers) == 0 && now-f.lastClosed > idleLife {
			delete(h.feeds, topic)
		}
	}
	h.read = h.read && len(h.feeds) > 0
}

// NewWatcher returns a Watcher with no feed open.
func (h *Hub) NewWatcher() *Watcher {
	return &Watcher{Woken: wake.NewOne(), hub: h, open: map[*Feed]int{}, dirty: map[*Feed]struct{}{}}
}

// Open returns a topic's feed, which lives at least until it is closed as often as it was opened.
func (w *Watcher) Open(topic catalog.Topic) (*Feed, error) {
	h := w.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.feeds[topic]
	if f == nil {
		if len(h.feeds) >= maxFeeds {
			return nil, ErrTooMany
		}
		f = newFeed(h, topic)
		h.feeds[topic] = f
	}
	f.watchers[w] = struct{}{}
	w.open[f]++
	return f, nil
}

// Close undoes one Open.
func (w *Watcher) Close(f *Feed) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.open[f]--
	if w.open[f] == 0 {
		delete(w.open, f)
		delete(w.dirty, f)
		delete(f.watchers, w)
		f.lastClosed = w.hub.clock.Now()
	}
}

// TakeDirty returns the feeds that may have changed since the last call.
func (w *Watcher) TakeDirty() map[*Feed]struct{} {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	dirty := w.dirty
	w.dirty = map[*Feed]struct{}{}
	return dirty
}

func (f *Feed) wakeLocked() {
	f.woken = true
	for w := range f.watchers {
		w.dirty[f] = struct{}{}
		w.Woken.Wake()
	}
}
