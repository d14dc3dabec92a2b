// Package feed turns a server's catalog and leases into answers. For each topic that is being read it keeps
// a log of what has lately changed, so that a reader gets only what is new to it. Entries are made as they are sent.
package feed

import (
	"container/list"
	"errors"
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
	// A feed with no reader is dropped after idleLife, or sooner if it is the oldest of maxIdle. Its next reader gets a whole answer.
	idleLife = time.Minute
	maxIdle  = 20_000
	// maxOpen bounds the feeds that have a reader.
	maxOpen = 200_000
)

// ErrTooMany refuses one more topic.
var ErrTooMany = errors.New("too many different topics are being read on this server")

// Judge is what a Hub needs of the leases. lease.Table describes the calls.
type Judge interface {
	// Announce returns once the Hub has heard of every lease that is near.
	Announce()
	NearVerdict(now time.Duration, lease lease.Change) lease.Verdict
	Verdict(now time.Duration, agent pb.AgentID, check catalog.StoredCheck) lease.Verdict
	NodeVerdict(now time.Duration, agent pb.AgentID) lease.Verdict
	Doubtful(agent pb.AgentID) []catalog.ItemKey

	Failing(agent pb.AgentID, serviceID string) []lease.FailingCheck
	Withdrawal(node *pb.Node, service catalog.StoredService) lease.Withdrawal
	MaybeWithdrawn() []lease.Change
}

// Hub holds all feeds, and the catalog that they show: the two must change in one step. It is safe for concurrent use.
type Hub struct {
	clock clock.Clock
	judge Judge
	state atomic.Pointer[catalog.State]

	mu        sync.Mutex
	feeds     map[catalog.Topic]*Feed
	ofKind    map[pb.TopicKind]int
	idle      list.List                         // the feeds with no watcher, longest first
	logging   map[*Feed]struct{}                // those whose log is not empty
	waiting   map[pb.AgentID]map[*Feed]struct{} // the feeds with an answer that a missing lease of the agent holds up
	suspended bool
}

// NewHub starts with an empty catalog.
func NewHub(clock clock.Clock, judge Judge) *Hub {
	h := &Hub{
		clock: clock, judge: judge, feeds: map[catalog.Topic]*Feed{}, ofKind: map[pb.TopicKind]int{},
		logging: map[*Feed]struct{}{}, waiting: map[pb.AgentID]map[*Feed]struct{}{},
	}
	h.state.Store(catalog.New())
	return h
}

// State is the current catalog.
func (h *Hub) State() *catalog.State { return h.state.Load() }

// Suspend stops all answers until Replace.
func (h *Hub) Suspend() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.suspended = true
	for _, f := range h.feeds {
		f.wakeLocked()
	}
}

// Replace makes a catalog current that may differ anywhere from the last.
func (h *Hub) Replace(state *catalog.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state.Store(state)
	h.suspended = false
	clear(h.logging)
	for _, f := range h.feeds {
		f.log = changeLog{start: f.log.end() + 1}
		f.wakeLocked()
	}
}

// Sweep drops idle feeds and old changes. Call it every few seconds.
func (h *Hub) Sweep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.clock.Now()
	for h.idle.Len() > 0 && now-h.longestIdleLocked().idleSince > idleLife {
		h.dropLocked(h.longestIdleLocked())
	}
	// This forgets the agents whose lease never came. A feed that still waits for one says so again.
	for agent := range h.waiting {
		h.decidedLocked(agent)
	}
	for f := range h.logging {
		f.log.forgetBefore(now - changeLife)
		if len(f.log.changes) == 0 {
			delete(h.logging, f)
		}
	}
}

// await has a feed woken when a missing lease of an agent comes.
func (h *Hub) await(f *Feed, agent pb.AgentID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiting[agent] == nil {
		h.waiting[agent] = map[*Feed]struct{}{}
	}
	h.waiting[agent][f] = struct{}{}
}

func (h *Hub) decidedLocked(agent pb.AgentID) {
	for f := range h.waiting[agent] {
		f.wakeLocked()
	}
	delete(h.waiting, agent)
}

func (h *Hub) longestIdleLocked() *Feed { return h.idle.Front().Value.(*Feed) }

func (h *Hub) dropLocked(f *Feed) {
	h.idle.Remove(f.idle)
	h.ofKind[f.topic.Kind]--
	delete(h.feeds, f.topic)
	delete(h.logging, f)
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
	switch {
	case f == nil && len(h.feeds)-h.idle.Len() >= maxOpen:
		return nil, ErrTooMany
	case f == nil:
		f = newFeed(h, topic)
		h.feeds[topic] = f
		h.ofKind[topic.Kind]++
	case f.idle != nil:
		h.idle.Remove(f.idle)
		f.idle = nil
	}
	f.watchers[w] = struct{}{}
	w.open[f]++
	return f, nil
}

// Close undoes one Open.
func (w *Watcher) Close(f *Feed) {
	h := w.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	w.open[f]--
	if w.open[f] > 0 {
		return
	}
	delete(w.open, f)
	delete(w.dirty, f)
	delete(f.watchers, w)
	if len(f.watchers) == 0 {
		f.idle, f.idleSince = h.idle.PushBack(f), h.clock.Now()
	}
	if h.idle.Len() > maxIdle {
		h.dropLocked(h.longestIdleLocked())
	}
}

// TakeDirty returns the feeds that may have changed since the last call.
func (w *Watcher) TakeDirty() map[*Feed]struct{} {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	if len(w.dirty) == 0 {
		return nil
	}
	dirty := w.dirty
	w.dirty = map[*Feed]struct{}{}
	return dirty
}
