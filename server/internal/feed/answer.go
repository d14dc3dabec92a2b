package feed

import (
	"iter"
	"math"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	maxPieceBytes = 4 << 20
	// An entry that is looked at and not sent counts as passedOverBytes, so that no piece takes long to make.
	passedOverBytes = 32
	// An answer that must wait goes on for maxUndecided entries, which has the peers asked about all of their leases at once.
	maxUndecided = 1024
)

// Reader is who an answer is for.
type Reader struct {
	Rights *acl.Authorizer
	// RightsHash differs whenever Rights would decide differently.
	RightsHash uint64
	// Cursor is from the reader's last answer, or nil.
	Cursor *pb.Cursor
	// Offset turns a reading of this server's clock into the earliest that the reader's can be.
	Offset time.Duration
	// PieceBytes is about the most that it takes at once, or 0 for no limit.
	PieceBytes int
}

// Answer tells a reader what has changed. It returns nil while that depends on a lease that is
// unknown; the feed's watchers are woken when it no longer is. It holds no lock while it goes through entries.
func (f *Feed) Answer(reader Reader) *pb.Answer {
	now := f.hub.clock.Now()
	deadline, known := f.earliestDeadline(now)
	f.hub.mu.Lock()
	state, log, suspended := f.hub.State(), f.log, f.hub.suspended
	f.hub.mu.Unlock()
	if !known || suspended {
		return nil
	}

	a := &answering{
		feed: f, source: source{judge: f.hub.judge, topic: f.topic, state: state, now: now}, rights: reader.Rights, room: math.MaxInt,
		answer: &pb.Answer{Epoch: state.Epoch, Index: state.TopicIndex(f.topic), Applied: state.Index, AsOf: int64(now + reader.Offset)},
		cursor: &pb.Cursor{Feed: f.id, Rights: reader.RightsHash},
	}
	if reader.PieceBytes > 0 {
		a.room = min(reader.PieceBytes, maxPieceBytes)
	}
	if c := reader.Cursor; c != nil && c.Feed == f.id && c.Rights == reader.RightsHash && log.reaches(c.Sequence) {
		a.answer.From = c.Sequence
		a.cursor.Sequence, a.cursor.Filtered, a.cursor.Listing, a.cursor.Bookmark = c.Sequence, c.Filtered, c.Listing, c.Bookmark
	} else {
		a.answer.Whole = true
		a.cursor.Sequence, a.cursor.Listing = log.end(), true
	}
	if a.stillUndecided() {
		return nil
	}
	complete := a.list() && a.catchUp(log)
	if a.undecided > 0 {
		f.undecided.Store(new(a.firstUndecided))
		if !a.awaits(a.firstUndecided) {
			f.wake() // its lease has come since
		}
		return nil
	}

	f.watch(a.near)
	for _, near := range a.near {
		deadline = min(deadline, near.deadline)
	}
	answer := a.answer
	answer.Cursor, answer.Filtered, answer.Overlaid, answer.More = a.cursor, a.cursor.Filtered, a.overlaid, !complete
	if complete {
		answer.GoodUntil, answer.Quiet = int64(min(now+lease.ViewLife, deadline+lease.ViewGrace)+reader.Offset), deadline == noDeadline
	}
	return answer
}

// answering is one answer in the making.
type answering struct {
	source
	feed   *Feed
	rights *acl.Authorizer
	answer *pb.Answer
	cursor *pb.Cursor

	room           int
	encoded        []byte
	sent           map[string]bool // by key, since the listing
	undecided      int
	firstUndecided string
	// lostHidden says that an entry may have been the last that the reader cannot see.
	lostHidden bool
}

func (a *answering) visible(entry *catalog.Entry) bool {
	return a.rights.MaySee(entry.Node.GetName(), entry.Service.Name)
}

func (a *answering) stillUndecided() bool {
	key := a.feed.undecided.Load()
	if key == nil {
		return false
	}
	entry := a.state.Entry(a.topic, *key)
	if entry != nil && !a.visible(entry) {
		return false
	}
	if entry != nil && a.awaits(*key) {
		return true
	}
	a.feed.undecided.CompareAndSwap(key, nil)
	return false
}

// awaits reports whether an entry is undecided. If so, the feed is sure to be woken when that ends.
func (a *answering) awaits(key string) bool {
	entry := a.state.Entry(a.topic, key)
	a.feed.hub.await(a.feed, entry.Node.AgentID())
	afresh := source{judge: a.judge, topic: a.topic, state: a.state, now: a.now}
	_, decided := afresh.shown(entry)
	return !decided
}

func (a *answering) entries(from catalog.Bookmark) iter.Seq[*catalog.Entry] {
	if a.feed.sparse {
		return a.state.AilingEntries(a.topic, from, a.judge.Doubtful)
	}
	return a.state.Entries(a.topic, from)
}

// full notes where the next piece starts, if this one must end after an entry.
func (a *answering) full(last *catalog.Entry) bool {
	if a.room > 0 && a.undecided < maxUndecided {
		return false
	}
	a.cursor.Bookmark = []byte(last.Next())
	return true
}

// list goes on with the whole topic, if the cursor is in the middle of that. It reports whether it got to the end.
// What changes between two pieces is in the log, and follows the last.
func (a *answering) list() bool {
	if !a.cursor.Listing {
		return true
	}
	for entry := range a.entries(catalog.Bookmark(a.cursor.Bookmark)) {
		a.add(entry)
		if a.full(entry) {
			return false
		}
	}
	a.cursor.Listing, a.cursor.Bookmark = false, nil
	return true
}

// catchUp adds the changes after the cursor. It reports whether it got to the end.
func (a *answering) catchUp(log changeLog) bool {
	if a.cursor.Sequence == log.end() {
		return true
	}
	defer a.refilter()
	// Of two changes to an entry, the first brings all that the second would.
	type subject struct{ key, node, service string }
	seen := map[subject]bool{}
	a.sent = map[string]bool{}
	for _, c := range log.after(a.cursor.Sequence) {
		if a.room <= 0 || a.undecided >= maxUndecided {
			return false
		}
		resumed := a.cursor.Bookmark != nil
		if s := (subject{c.key, c.node, c.service}); !seen[s] {
			seen[s] = !resumed
			if !a.addChange(c) {
				return false
			}
		}
		a.cursor.Sequence, a.cursor.Bookmark = a.cursor.Sequence+1, nil
	}
	return true
}

// addChange reports whether it got to the end.
func (a *answering) addChange(c *change) bool {
	// Each service of a node that is gone has a change of its own.
	if c.service != "" || a.state.Node(c.node) == nil || a.topic.Kind == pb.TopicKind_TOPIC_NODE && a.state.Entry(a.topic, c.key) == nil {
		a.replace(a.state.Entry(a.topic, c.key), c.key, c.node, c.service)
		return true
	}
	for entry := range a.state.EntriesOn(a.topic, c.node, catalog.Bookmark(a.cursor.Bookmark)) {
		a.replace(entry, entry.Key, c.node, entry.Service.Name)
		if a.full(entry) {
			return false
		}
	}
	return true
}

// add reports whether the reader now has an entry, which may be nil.
func (a *answering) add(entry *catalog.Entry) bool {
	a.room -= passedOverBytes
	if entry == nil {
		return false
	}
	if !a.visible(entry) {
		a.cursor.Filtered = a.cursor.Filtered || a.exists(entry)
		return false
	}
	shown, decided := a.shown(entry)
	if !decided {
		if a.undecided == 0 {
			a.firstUndecided = entry.Key
		}
		a.undecided++
	}
	if shown == nil {
		return false
	}
	start := len(a.encoded)
	a.encoded = shown.AppendTo(a.encoded, a.topic)
	a.answer.Entries = append(a.answer.Entries, a.encoded[start:len(a.encoded):len(a.encoded)])
	a.room -= len(a.encoded) - start
	return true
}

// replace tells what has become of an entry that had, at some time, the names of a node and a service.
func (a *answering) replace(entry *catalog.Entry, key, node, service string) {
	sent := a.sent[key] || a.add(entry)
	a.sent[key] = sent
	switch {
	case !a.rights.MaySee(node, service):
		a.lostHidden = a.lostHidden || sent || !a.exists(a.state.Entry(a.topic, key))
	case !sent:
		a.answer.Removed = append(a.answer.Removed, key)
		a.room -= len(key)
	}
}

// exists is for an entry that the reader may not see, so nothing of it bears on the answer.
func (a *answering) exists(entry *catalog.Entry) bool {
	unseen := source{judge: a.judge, topic: a.topic, state: a.state, now: a.now, withdrawn: a.withdrawn}
	shown, _ := unseen.shown(entry)
	a.withdrawn = unseen.withdrawn
	return shown != nil
}

func (a *answering) refilter() {
	if !a.lostHidden || !a.cursor.Filtered {
		return
	}
	for entry := range a.entries("") {
		if !a.visible(entry) && a.exists(entry) {
			return
		}
	}
	a.cursor.Filtered = false
}
