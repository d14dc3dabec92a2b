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
func (h *dueHeap) put(e *entry, askAt time.Duration) {
	if e.heapIndex < 0 {
		h.Push(e)
	}
	(*h)[e.heapIndex].askAt = askAt
	heap.Fix(h, e.heapIndex)
}

func (h dueHeap) Len() int           { return len(h) }
func (h dueHeap) Less(i, j int) bool { return h[i].askAt < h[j].askAt }

func (h dueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].entry.heapIndex, h[j].entry.heapIndex = i, j
}

func (h *dueHeap) Push(x any) {
	e := x.(*entry)
	e.heapIndex = len(*h)
	*h = append(*h, slot{entry: e})
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last].entry
	(*h)[last], *h = slot{}, (*h)[:last]
	e.heapIndex = -1
	return e
}
