package feed

import (
	"cmp"
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// judgingTime lets a lease that is being judged be served as it was, while an answer would still
	// be good on arrival. Where many run out one after another, waiting for each would starve the reader.
	judgingTime = 105 * time.Millisecond

	noDeadline = time.Duration(math.MaxInt64 / 2)
)

// Feed is one topic on one server. It holds nothing for an entry that has not changed and is not about to.
type Feed struct {
	hub   *Hub
	topic catalog.Topic
	id    uint64
	// A sparse topic leaves out nearly every check, and is listed without looking at each.
	sparse bool
	// undecided is the key of the entry that last held up an answer. Looking at it first spares
	// a server that has just started from going through the topic each time that an agent arrives.
	undecided atomic.Pointer[string]

	// Guarded by hub.mu.
	log       changeLog
	announced map[lease.Change]struct{} // the leases that have become near since the last answer
	woken     bool                      // its watchers have been, since the last answer began
	watchers  map[*Watcher]struct{}
	idle      *list.Element
	idleSince time.Duration

	mu   sync.Mutex
	near *nearLeases // nil while there are none
}

func newFeed(hub *Hub, topic catalog.Topic) *Feed {
	return &Feed{
		hub: hub, topic: topic, id: rand.Uint64(), watchers: map[*Watcher]struct{}{},
		sparse: topic.Kind == pb.TopicKind_TOPIC_STATE && topic.Name != catalog.AnyState && topic.Name != pb.Status_PASSING.Word(),
	}
}

func (f *Feed) wake() {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.wakeLocked()
}

func (f *Feed) wakeLocked() {
	if f.woken {
		return
	}
	f.woken = true
	for w := range f.watchers {
		w.dirty[f] = struct{}{}
		w.Woken.Wake()
	}
}

func (f *Feed) announceLocked(near lease.Change) {
	if f.announced == nil {
		f.announced = map[lease.Change]struct{}{}
	}
	f.announced[near] = struct{}{}
	f.wakeLocked()
}

// earliestDeadline is that of the near leases on which any reader's entries depend. known is false while one awaits its judgement.
//
// Read the log after this. A lease that is no longer near because it was judged has put its change there by then.
func (f *Feed) earliestDeadline(now time.Duration) (deadline time.Duration, known bool) {
	if f.topic.Health {
		f.hub.judge.Announce()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hub.mu.Lock()
	announced := f.announced
	f.announced, f.woken = nil, false
	f.hub.mu.Unlock()
	for near := range announced {
		f.watchLocked(nearLease{lease: near}) // its deadline is looked up below
	}

	// A renewal in good time tells nobody, so a deadline may be later than it says here. Only the earliest must be right.
	for f.near != nil {
		first, _ := f.near.byDeadline.Min()
		verdict := f.hub.judge.NearVerdict(now-judgingTime, first.lease)
		switch {
		case !verdict.Near:
			f.unwatchLocked(first)
		case verdict.Deadline != first.deadline:
			f.watchLocked(nearLease{verdict.Deadline, first.lease})
		default:
			return first.deadline, !verdict.Unknown
		}
	}
	return noDeadline, true
}

// watch adds the near leases that an answer came across.
func (f *Feed) watch(leases []nearLease) {
	if len(leases) == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, near := range leases {
		// Another answer may have seen a shortened TTL since. A deadline that is too early is put right, and one too late is not.
		if known, watched := f.near.deadlineOf(near.lease); !watched || near.deadline < known {
			f.watchLocked(near)
		}
	}
}

type nearLease struct {
	deadline time.Duration
	lease    lease.Change
}

type nearLeases struct {
	deadlines  map[lease.Change]time.Duration
	byDeadline *btree.BTreeG[nearLease]
}

func (n *nearLeases) deadlineOf(near lease.Change) (deadline time.Duration, watched bool) {
	if n != nil {
		deadline, watched = n.deadlines[near]
	}
	return deadline, watched
}

func (f *Feed) watchLocked(near nearLease) {
	if f.near == nil {
		f.near = &nearLeases{map[lease.Change]time.Duration{}, btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
	}
	if old, watched := f.near.deadlines[near.lease]; watched {
		f.near.byDeadline.Delete(nearLease{old, near.lease})
	}
	f.near.deadlines[near.lease] = near.deadline
	f.near.byDeadline.Set(near)
}

func (f *Feed) unwatchLocked(near nearLease) {
	f.near.byDeadline.Delete(near)
	delete(f.near.deadlines, near.lease)
	if len(f.near.deadlines) == 0 {
		f.near = nil
	}
}

// earlier tells leases apart by ID, which is empty only for a node.
func earlier(a, b nearLease) bool {
	return cmp.Or(cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.lease.Agent, b.lease.Agent), cmp.Compare(a.lease.Item.ID, b.lease.Item.ID)) < 0
}
