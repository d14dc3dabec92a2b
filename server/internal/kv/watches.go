package kv

import (
	"sync"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// Watches are all that wait on one server for keys or sessions to change. A change costs one lookup for each
// length that a watched prefix has, and nothing for a watch that it does not fire. The zero value is ready.
type Watches struct {
	mu      sync.Mutex
	waiting map[target]map[*watch]struct{}
	lengths map[int]int // counts the watched prefixes of each
}

type target struct {
	subject pb.Subject // a key, a tree, or all sessions
	name    string
}

func targetOf(query *pb.KeyQuery) target {
	switch query.GetSubject() {
	case pb.Subject_SUBJECT_KEY:
		return target{pb.Subject_SUBJECT_KEY, query.Name}
	case pb.Subject_SUBJECT_TREE, pb.Subject_SUBJECT_NAMES, pb.Subject_SUBJECT_LOCKS:
		return target{pb.Subject_SUBJECT_TREE, query.Name}
	default:
		return target{subject: pb.Subject_SUBJECT_SESSIONS}
	}
}

// changedSince reports whether a target may have changed after a Raft entry.
func (t target) changedSince(state *catalog.State, applied uint64) bool {
	next := (applied + 1) * catalog.IndexScale
	switch t.subject {
	case pb.Subject_SUBJECT_KEY:
		return state.KeyIndex(t.name) >= next
	case pb.Subject_SUBJECT_TREE:
		return state.KeysIndex() >= next && state.TreeIndex(t.name) >= next
	default:
		return state.SessionsIndex() >= next
	}
}

type watch struct {
	id     uint64
	target target
	token  string
	owner  *mailbox
}

// mailbox gathers the watches of one stream that have fired. It has the lock of the Watches.
type mailbox struct {
	fired []*watch
	woken wake.One
}

// Publish fires the watches that some changes bear on. Call it once the catalog shows them.
func (w *Watches) Publish(changes catalog.Changes) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		return
	}
	for _, name := range changes.Keys {
		w.fireLocked(target{pb.Subject_SUBJECT_KEY, name})
		for length := range w.lengths {
			if length <= len(name) {
				w.fireLocked(target{pb.Subject_SUBJECT_TREE, name[:length]})
			}
		}
	}
	if len(changes.Sessions) > 0 {
		w.fireLocked(target{subject: pb.Subject_SUBJECT_SESSIONS})
	}
}

// FireAll is Publish for a catalog that may differ anywhere from the last.
func (w *Watches) FireAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for target := range w.waiting {
		w.fireLocked(target)
	}
}

func (w *Watches) fireLocked(t target) {
	for watch := range w.waiting[t] {
		w.removeLocked(watch)
		watch.owner.fired = append(watch.owner.fired, watch)
		watch.owner.woken.Wake()
	}
}

func (w *Watches) add(added *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting == nil {
		w.waiting, w.lengths = map[target]map[*watch]struct{}{}, map[int]int{}
	}
	t := added.target
	if w.waiting[t] == nil {
		w.waiting[t] = map[*watch]struct{}{}
		w.countLocked(t, 1)
	}
	w.waiting[t][added] = struct{}{}
}

func (w *Watches) remove(removed *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.removeLocked(removed)
}

func (w *Watches) removeLocked(removed *watch) {
	t := removed.target
	others, found := w.waiting[t]
	delete(others, removed)
	if found && len(others) == 0 {
		delete(w.waiting, t)
		w.countLocked(t, -1)
	}
}

func (w *Watches) countLocked(t target, change int) {
	if t.subject != pb.Subject_SUBJECT_TREE {
		return
	}
	w.lengths[len(t.name)] += change
	if w.lengths[len(t.name)] == 0 {
		delete(w.lengths, len(t.name))
	}
}

func (w *Watches) takeFired(box *mailbox) []*watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	fired := box.fired
	box.fired = nil
	return fired
}
