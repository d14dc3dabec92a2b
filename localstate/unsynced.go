package localstate

import (
	"container/list"
	"slices"
	"sync/atomic"

	"github.com/muster-registry/muster/internal/wake"
)

// scope is a set of changes that some reads must see.
type scope struct {
	of      scopeKind
	service string // folded, for oneService
	health  bool   // the changes are to checks, which not every read shows
}

type scopeKind uint8

const (
	anything scopeKind = iota
	theNodeItself
	oneService
	// anyService is for an item that has changed its service's name. It may leave one service and enter another.
	anyService
)

// unsyncedChange is an item's place among the changes of one scope.
type unsyncedChange struct {
	scope scope
	place *list.Element // its value is the change's number
	sent  bool          // it is in the batch under way
}

// unsynced numbers the changes that the servers have yet to answer, so that a read can wait for those that came before it.
// It has the lock of its State, apart from count.
type unsynced struct {
	last    uint64
	byScope map[scope]*list.List // oldest first
	count   atomic.Int64
	settled wake.All
	readers int // that are waiting
}

// add notes a change to an item. One that will travel with an earlier change needs no place of its own.
func (u *unsynced) add(it *item, in scope) {
	otherName := func(c unsyncedChange) bool { return c.scope.of == oneService && c.scope != in }
	if in.of == oneService && slices.ContainsFunc(it.unsynced, otherName) {
		in = scope{of: anyService, health: in.health}
	}
	if slices.ContainsFunc(it.unsynced, func(c unsyncedChange) bool { return c.scope == in && !c.sent }) {
		return
	}
	if u.byScope == nil {
		u.byScope = map[scope]*list.List{}
	}
	if u.byScope[in] == nil {
		u.byScope[in] = list.New()
	}
	u.last++
	it.unsynced = append(it.unsynced, unsyncedChange{scope: in, place: u.byScope[in].PushBack(u.last)})
	u.count.Add(1)
}

// send notes that an item is in a batch. After a batch that came to nothing, its older changes stand for the newer.
func (u *unsynced) send(it *item) {
	resent := it.unsynced
	it.unsynced = nil
	for _, change := range resent {
		if slices.ContainsFunc(it.unsynced, func(c unsyncedChange) bool { return c.scope == change.scope }) {
			u.remove(change)
			continue
		}
		change.sent = true
		it.unsynced = append(it.unsynced, change)
	}
}

// settle forgets the changes of an item that were sent. The servers have taken or refused them.
func (u *unsynced) settle(it *item) {
	var left []unsyncedChange
	for _, change := range it.unsynced {
		if change.sent {
			u.remove(change)
		} else {
			left = append(left, change)
		}
	}
	it.unsynced = left
	if u.readers > 0 {
		u.settled.Wake()
	}
}

// drop forgets the changes of an item that will not be sent.
func (u *unsynced) drop(it *item) {
	u.send(it)
	u.settle(it)
}

func (u *unsynced) remove(change unsyncedChange) {
	changes := u.byScope[change.scope]
	changes.Remove(change.place)
	if changes.Len() == 0 {
		delete(u.byScope, change.scope)
	}
	u.count.Add(-1)
}

// holds reports whether a scope has a change with a number up to last.
func (u *unsynced) holds(in scope, last uint64) bool {
	changes := u.byScope[in]
	return changes != nil && changes.Front().Value.(uint64) <= last
}
