package feed

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/lease"
)

const (
	// viewLife is the longest that an answer is good for.
	viewLife = time.Second
	// judgingSlack lets a lease that is being judged be served as it was, while an answer would still
	// be good on arrival. Where many run out one after another, waiting for each would starve the reader.
	judgingSlack = 105 * time.Millisecond
	// Removed rows are remembered until they outnumber both this and the live ones.
	minRemoved = 1024

	noDeadline = time.Duration(math.MaxInt64 / 2)
	unknown    = time.Duration(0) // as a deadline: the row cannot be served
)

// Feed is one topic on one server.
type Feed struct {
	hub   *Hub
	topic catalog.Topic
	id    uint64
	// A sparse topic leaves out nearly every check. It keeps no row for those, and goes by the weakest lease of all.
	sparse bool

	// Guarded by hub.mu.
	dirty      map[string]struct{}
	rebuild    bool
	woken      bool // its watchers have been, since its last answer
	watchers   map[*Watcher]struct{}
	lastClosed time.Duration

	mu         sync.Mutex
	rows       map[string]*row
	bySequence *btree.BTreeG[*row] // the rows that have, or had, an entry
	byDeadline *btree.BTreeG[*row] // the rows that depend on a live or unknown lease
	sequence   uint64
	horizon    uint64 // a reader that is behind this needs a whole answer
	removed    int
	overlaid   int
}

type row struct {
	key      string
	entry    *pb.Entry // still the last one once removed, to know who may hear of that
	removed  bool
	sequence uint64
	deadline time.Duration
	overlaid bool
}

func newFeed(hub *Hub, topic catalog.Topic) *Feed {
	options := btree.Options{NoLocks: true}
	return &Feed{
		hub: hub, topic: topic, id: rand.Uint64(),
		sparse: topic.Kind == pb.TopicKind_TOPIC_STATE && topic.Name != catalog.AnyState && topic.Name != pb.Status_PASSING.Word(),
		dirty:  map[string]struct{}{}, rebuild: true, watchers: map[*Watcher]struct{}{}, rows: map[string]*row{},
		bySequence: btree.NewBTreeGOptions(func(a, b *row) bool { return a.sequence < b.sequence }, options),
		byDeadline: btree.NewBTreeGOptions(func(a, b *row) bool {
			return cmp.Or(cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.key, b.key)) < 0
		}, options),
	}
}

// leftOutUntil is the earliest deadline of the checks that may have no row.
func (f *Feed) leftOutUntil(now time.Duration) time.Duration {
	if !f.sparse {
		return noDeadline
	}
	verdict := f.hub.judge.Weakest(now - judgingSlack)
	if verdict.Unknown {
		return unknown
	}
	return verdict.Deadline
}

// refresh brings the rows up to date, and returns the catalog that they now reflect.
func (f *Feed) refresh(now time.Duration) *catalog.State {
	f.hub.mu.Lock()
	state, dirty, rebuild := f.hub.State(), f.dirty, f.rebuild
	if f.rebuild = false; len(dirty) > 0 {
		f.dirty = map[string]struct{}{}
	} else {
		dirty = nil
	}
	f.hub.mu.Unlock()

	if rebuild {
		for _, key := range slices.AppendSeq(f.keys(state), maps.Keys(f.rows)) {
			f.update(now, state, key)
		}
	}
	for key := range dirty {
		f.update(now, state, key)
	}
	// A renewal in good time wakes nobody, so a row's deadline may be later than it says. Only the earliest limits an answer.
	for {
		first, found := f.byDeadline.Min()
		if !found || first.deadline+lease.ViewGrace >= now+viewLife {
			break
		}
		was := first.deadline
		if f.update(now, state, first.key); first.deadline == was {
			break
		}
	}
	if f.removed > max(minRemoved, len(f.rows)/2) {
		f.forgetRemoved()
	}
	return state
}

// keys lists those that may need a row.
func (f *Feed) keys(state *catalog.State) []string {
	if !f.sparse {
		return state.Keys(f.topic)
	}
	keys := state.AilingKeys()
	for _, ailing := range f.hub.judge.Ailing() {
		for place := range state.PlacesOf(ailing.Holder, ailing.Check) {
			keys = append(keys, place.Key())
		}
	}
	return keys
}

func (f *Feed) update(now time.Duration, state *catalog.State, key string) {
	r := f.rows[key]
	if r == nil {
		r = &row{key: key, deadline: noDeadline}
	}
	entry := state.Entry(f.topic, key)
	deadline, overlaid := f.overlay(now, entry)
	if entry = f.topic.Narrow(entry); entry == nil && f.sparse && deadline != unknown {
		deadline = noDeadline
	}
	if deadline != r.deadline {
		f.byDeadline.Delete(r)
		if r.deadline = deadline; deadline != noDeadline {
			f.byDeadline.Set(r)
		}
	}
	f.overlaid += count(overlaid) - count(r.overlaid)
	r.overlaid = overlaid
	if deadline != unknown {
		f.set(r, entry)
	}
	if r.idle() {
		delete(f.rows, key)
	} else {
		f.rows[key] = r
	}
}

func (r *row) idle() bool { return r.entry == nil && r.deadline == noDeadline && !r.overlaid }

// overlay puts the leases' word into an entry, and returns its earliest deadline.
func (f *Feed) overlay(now time.Duration, entry *pb.Entry) (deadline time.Duration, overlaid bool) {
	deadline = noDeadline
	holder := entry.GetNode().GetHolder()
	for i, check := range entry.GetChecks() {
		if holder == "" || !lease.Needed(check) {
			continue
		}
		verdict := f.hub.judge.Verdict(now, holder, check)
		if verdict.Unknown {
			verdict = f.hub.judge.Verdict(now-judgingSlack, holder, check)
		}
		if verdict.Unknown {
			return unknown, false
		}
		if verdict.Status != pb.Status_CRITICAL {
			deadline = min(deadline, verdict.Deadline)
		}
		if verdict.Status != check.Status || check.Expiry != nil {
			overlaid = overlaid || verdict.Expiry == nil || verdict.Expiry != check.Expiry
			entry.Checks[i] = judged(check, verdict)
		}
	}
	return deadline, overlaid
}

func judged(check *pb.Check, verdict lease.Verdict) *pb.Check {
	check = proto.CloneOf(check)
	check.Status, check.Output, check.Expiry = verdict.Status, verdict.Output, nil
	if expiry := verdict.Expiry; expiry != nil {
		last := "no server has had a heartbeat since it started"
		if expiry.LastHeartbeat != 0 {
			last = "last heartbeat at " + lease.Timestamp(time.Unix(0, expiry.LastHeartbeat))
		}
		check.Output = fmt.Sprintf("TTL expired: %s; expired by server %s, which did not hear from the agent", last, expiry.Server)
	}
	return check
}

// set gives a row its entry, or removes it if that is nil.
func (f *Feed) set(r *row, entry *pb.Entry) {
	if absent := r.entry == nil || r.removed; absent && entry == nil || !absent && entry != nil && same(r.entry, entry) {
		return
	}
	f.sequence++
	if r.entry != nil && entry != nil && r.entry.Service.GetName() != entry.Service.GetName() ||
		r.entry != nil && entry != nil && r.entry.Node.GetName() != entry.Node.GetName() {
		f.horizon = f.sequence // who may see the row has changed
	}
	f.bySequence.Delete(r)
	f.removed += count(entry == nil) - count(r.removed)
	r.entry, r.removed, r.sequence = cmp.Or(entry, r.entry), entry == nil, f.sequence
	f.bySequence.Set(r)
}

func (f *Feed) forgetRemoved() {
	for key, r := range f.rows {
		if r.removed {
			f.bySequence.Delete(r)
			if r.entry, r.removed, r.sequence = nil, false, 0; r.idle() {
				delete(f.rows, key)
			}
		}
	}
	f.removed, f.horizon = 0, f.sequence
}

// same is quick for records that the catalog has not replaced.
func same(a, b *pb.Entry) bool {
	return equal(a.Node, b.Node) && equal(a.Service, b.Service) && slices.EqualFunc(a.Checks, b.Checks, equal)
}

func equal[M interface {
	comparable
	proto.Message
}](a, b M) bool {
	return a == b || proto.Equal(a, b)
}

func count(counts bool) int {
	if counts {
		return 1
	}
	return 0
}
