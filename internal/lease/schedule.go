package lease

import (
	"container/heap"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// A lease is near once its deadline could limit an answer. Feeds hear of that, and need not watch any other.
	nearWithin = ViewLife
	// workAtOnce is about the most entries that one call goes through, so that its caller soon releases its lock.
	workAtOnce = 4096
)

// schedule puts an entry where it now belongs among those to announce, to ask about and to record.
func (t *Table) schedule(now time.Duration, a *agentState, e *entry) {
	t.setDisputed(a, e, e.needed && !e.isNode && !e.recordedAsExpired() && (e.over || e.recorded))

	wanted := e.needsJudging()
	missing := wanted && !e.counts(e.floor)
	if missing && !e.missing {
		e.since = now
	}
	e.missing = missing
	t.setNear(a, e, wanted && !missing && e.deadline <= now+nearWithin)

	e.stage, e.askAt = waiting, now+askAfter // a status can come through Raft before its lease has reached any server
	switch {
	case !wanted, missing && t.isAbsent(a):
		e.stage = idle
	case !missing:
		e.askAt = e.deadline + askAfter
	case a.heardHere < t.since:
		t.nextFetch = max(t.nextFetch, e.askAt) + fetchEvery
		e.askAt, a.fetchAt = t.nextFetch, t.nextFetch
	}
	t.visits.bringForward(a, e.nextVisit())
}

func (e *entry) needsJudging() bool {
	if !e.needed || e.over || e.recordedAsExpired() {
		return false
	}
	return !e.counts(e.floor) || e.leaseStatus() != pb.Status_CRITICAL
}

// nextVisit is when the entry becomes near, or due.
func (e *entry) nextVisit() time.Duration {
	switch {
	case e.stage != waiting:
		return forever
	case e.near || e.missing:
		return e.askAt
	default:
		return e.deadline - nearWithin
	}
}

func (t *Table) setNear(a *agentState, e *entry, near bool) {
	if near && !e.near {
		t.news.Near = append(t.news.Near, a.change(e))
	}
	e.near = near
}

func (t *Table) setDisputed(a *agentState, e *entry, disputed bool) {
	switch {
	case disputed && !e.disputed:
		a.disputed++
		t.disputed[a] = struct{}{}
	case !disputed && e.disputed:
		a.disputed--
		if a.disputed == 0 {
			delete(t.disputed, a)
		}
	}
	e.disputed = disputed
}

// Announce adds to the News the leases that have become near. It reports whether it got to them all: if not, call it again.
// No other lease then has a deadline within ViewLife.
func (t *Table) Announce(now time.Duration) (done bool) {
	for work := 0; len(t.visits) > 0 && t.visits[0].visitAt <= now; {
		if work >= workAtOnce {
			return false
		}
		work += t.visit(now, t.visits[0])
	}
	return true
}

// visit goes through an agent's entries, and returns the work that it made.
func (t *Table) visit(now time.Duration, a *agentState) (work int) {
	if now >= a.sweepAt && t.sweep(now, a) {
		heap.Remove(&t.visits, a.heapIndex)
		return 1
	}
	next, nodeWasNear := a.sweepAt, a.node.near
	for e := range a.all() {
		if e.nextVisit() <= now && !e.missing {
			t.setNear(a, e, true)
		}
		if e.stage == waiting && e.askAt <= now {
			e.stage = due
			t.noteDue(a)
		}
		next = min(next, e.nextVisit())
	}
	a.visitAt = next
	heap.Fix(&t.visits, a.heapIndex)
	if a.node.near && !nodeWasNear {
		return 1 + t.size(a)
	}
	return 1 + len(a.entries.list)
}

func (t *Table) noteDue(a *agentState) {
	if !a.hasDue {
		a.hasDue, t.due = true, append(t.due, a)
	}
}

// size is the work that a change to an agent's whole node makes for the feeds.
func (t *Table) size(a *agentState) int {
	return NodeWork(t.catalog, t.catalog.NodeOf(a.id).GetName())
}

// NodeWork is the cost of a change to a node's health, in changed items. Only the name of each service is looked up.
func NodeWork(state *catalog.State, node string) int {
	const lookupsPerItem = 16
	return state.ItemCount(node) / lookupsPerItem
}

// sweep drops what neither the catalog nor the agent has a use for. It reports whether that was the agent itself.
func (t *Table) sweep(now time.Duration, a *agentState) (dropped bool) {
	a.sweepAt = now + orphanLife/2
	abandoned := !a.tracked && now-a.heard > orphanLife
	a.entries.keep(func(e *entry) bool {
		return e.needed || now-e.since <= orphanLife || !abandoned && !e.ended && now <= e.deadline
	})
	if !abandoned || len(a.entries.list) > 0 {
		return false
	}
	t.dropInventory(a)
	delete(t.agents, a.id)
	delete(t.absent, a)
	return true
}

// visitHeap orders agents by the earliest that any of their entries can need attention. A renewal
// only ever puts that off, so it leaves the heap alone. It implements heap.Interface.
type visitHeap []*agentState

func (h *visitHeap) bringForward(a *agentState, at time.Duration) {
	if at < a.visitAt {
		a.visitAt = at
		heap.Fix(h, a.heapIndex)
	}
}

func (h visitHeap) Len() int           { return len(h) }
func (h visitHeap) Less(i, j int) bool { return h[i].visitAt < h[j].visitAt }

func (h visitHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *visitHeap) Push(x any) {
	a := x.(*agentState)
	a.heapIndex = len(*h)
	*h = append(*h, a)
}

func (h *visitHeap) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return a
}
