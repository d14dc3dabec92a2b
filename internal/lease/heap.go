package lease

import (
	"container/heap"
	"time"
)

// dueHeap orders entries by when the peers must be asked about them. It implements heap.Interface.
type dueHeap []slot

// slot holds the time itself, since to look it up in each entry would miss the processor's cache at every comparison.
type slot struct {
	askAt time.Duration
	entry *entry
}

// put adds an entry, or moves it.
func (a *dueHeap) put(e *entry, askAt time.Duration) {
	if e.heapIndex < 0 {
		a.Push(e)
	}
	(*a)[e.heapIndex].askAt = askAt
	heap.Fix(a, e.heapIndex)
}

func (a dueHeap) Len() int           { return len(a) }
func (a dueHeap) Less(i, j int) bool { return a[i].askAt < a[j].askAt }

func (a dueHeap) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].entry.heapIndex, a[j].entry.heapIndex = i, j
}

func (a *dueHeap) Push(x any) {
	e := x.(*entry)
	e.heapIndex = len(*a)
	*a = append(*a, slot{entry: e})
}

func (a *dueHeap) Pop() any {
	last := len(*a) - 1
	e := (*a)[last].entry
	(*a)[last], *a = slot{}, (*a)[:last]
	e.heapIndex = -1
	return e
}
