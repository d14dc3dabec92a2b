package feed

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// judgingTime lets a lease that is being judged be served as it was, while an answer would still
	// be good on arrival. Where many run out one after another, waiting for each would starve the reader.
	judgingTime = 105 * time.Millisecond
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
	// A node's lease is renewed far more often than its rows change, so no row holds its deadline. nodes
	// counts the rows that depend on each agent's, and nodesUntil is no later than the first of those deadlines.
	nodes      map[pb.AgentID]int
	nodesUntil time.Duration
}

type row struct {
	key      string
	entry    *pb.Entry // still the last one once removed, to know who may hear of that
	removed  bool
	sequence uint64
	dependence
}

func newFeed(hub *Hub, topic catalog.Topic) *Feed {
	options := btree.Options{NoLocks: true}
	return &Feed{
		hub: hub, topic: topic, id: rand.Uint64(),
		sparse: topic.Kind == pb.TopicKind_TOPIC_STATE && topic.Name != catalog.AnyState && topic.Name != pb.Status_PASSING.Word(),
		dirty:  map[string]struct{}{}, rebuild: true, watchers: map[*Watcher]struct{}{}, rows: map[string]*row{},
		nodes: map[pb.AgentID]int{}, nodesUntil: noDeadline,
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
	verdict := f.hub.judge.EarliestDeadline(now - judgingTime)
	if verdict.Unknown {
		return unknown
	}
	return verdict.Deadline
}

// livingUntil is the earliest deadline of the nodes that the rows show as alive, if that is near enough to limit an answer.
func (f *Feed) livingUntil(now time.Duration) time.Duration {
	if f.nodesUntil+lease.ViewGrace < now+lease.ViewLife {
		verdict := f.hub.judge.EarliestNodeDeadline(now-judgingTime, maps.Keys(f.nodes))
		if verdict.Unknown {
			return unknown
		}
		f.nodesUntil = verdict.Deadline
	}
	return f.nodesUntil
}

// refresh brings the rows up to date, and returns the catalog that they now reflect.
func (f *Feed) refresh(now time.Duration) *catalog.State {
	f.hub.mu.Lock()
	state, dirty, rebuild := f.hub.State(), f.dirty, f.rebuild
	f.rebuild = false
	if len(dirty) > 0 {
		f.dirty = map[string]struct{}{}
	} else {
		dirty = nil
	}
	f.hub.mu.Unlock()

	source := &source{judge: f.hub.judge, topic: f.topic, state: state, now: now}
	if rebuild {
		for _, key := range slices.AppendSeq(f.keys(state), maps.Keys(f.rows)) {
			f.update(source, key)
		}
	}
	for key := range dirty {
		f.update(source, key)
	}
	// A renewal in good time wakes nobody, so a row's deadline may be later than it says. Only the earliest limits an answer.
	for {
		first, found := f.byDeadline.Min()
		if !found || first.deadline+lease.ViewGrace >= now+lease.ViewLife {
			break
		}
		was := first.deadline
		f.update(source, first.key)
		if first.deadline == was {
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
	for _, ailing := range f.hub.judge.NotPassing() {
		for place := range state.InstancesOf(ailing.Agent, ailing.Item) {
			keys = append(keys, place.Key())
		}
	}
	return keys
}

func (f *Feed) update(source *source, key string) {
	r := f.rows[key]
	if r == nil {
		r = &row{key: key, dependence: independent}
	}
	entry, depends := source.entry(key)
	entry = f.topic.Narrow(entry)
	if f.sparse {
		depends.agent = ""
		if entry == nil && depends.deadline != unknown {
			depends.deadline = noDeadline
		}
	}
	f.setDependence(r, depends)
	if depends.deadline != unknown {
		f.set(r, entry)
	}
	if r.idle() {
		delete(f.rows, key)
	} else {
		f.rows[key] = r
	}
}

func (f *Feed) setDependence(r *row, depends dependence) {
	old := r.dependence
	moves := depends.deadline != old.deadline
	if moves {
		f.byDeadline.Delete(r)
	}
	r.dependence = depends
	if moves && depends.deadline != noDeadline {
		f.byDeadline.Set(r)
	}
	f.overlaid += count(depends.overlaid) - count(old.overlaid)
	if depends.agent != "" {
		f.nodes[depends.agent]++
		f.nodesUntil = min(f.nodesUntil, depends.nodeDeadline)
	}
	if old.agent != "" {
		f.nodes[old.agent]--
		if f.nodes[old.agent] == 0 {
			delete(f.nodes, old.agent)
		}
	}
}

func (r *row) idle() bool {
	return r.entry == nil && r.deadline == noDeadline && !r.overlaid && r.agent == ""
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
			r.entry, r.removed, r.sequence = nil, false, 0
			if r.idle() {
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
