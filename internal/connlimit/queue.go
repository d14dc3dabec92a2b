package connlimit

// queue lists slots in the order of their arrival. Unlike container/list it allocates nothing, and every request moves a slot.
type queue struct {
	head, tail *entry
	length     int
}

type entry struct {
	slot           *Slot
	previous, next *entry
}

// first is nil if the queue is empty.
func (q *queue) first() *Slot {
	if q.head == nil {
		return nil
	}
	return q.head.slot
}

func (q *queue) push(e *entry, s *Slot) {
	*e = entry{slot: s, previous: q.tail}
	if q.tail == nil {
		q.head = e
	} else {
		q.tail.next = e
	}
	q.tail = e
	q.length++
}

func (q *queue) remove(e *entry) {
	if e.previous == nil {
		q.head = e.next
	} else {
		e.previous.next = e.next
	}
	if e.next == nil {
		q.tail = e.previous
	} else {
		e.next.previous = e.previous
	}
	*e = entry{}
	q.length--
}
