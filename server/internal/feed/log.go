package feed

import (
	"sort"
	"time"
)

const (
	// A change is kept for changeLife. A reader that is further behind gets a whole answer.
	changeLife = 30 * time.Second
	// A log is also cut once it is longer than both minLog and its topic, since a whole answer then costs no more.
	minLog = 128
)

// change says that an entry may differ. The feeds that it bears on share it.
type change struct {
	key string
	// The names that decide who may hear of it. With no service, it stands for all entries of the node.
	node, service string
	at            time.Duration
}

// changeLog is a topic's last changes. They are only ever added to, so a copy of it needs no lock.
type changeLog struct {
	start   uint64 // the sequence before the first
	changes []*change
}

func (l changeLog) end() uint64 { return l.start + uint64(len(l.changes)) }

func (l changeLog) reaches(sequence uint64) bool { return l.start <= sequence && sequence <= l.end() }

func (l changeLog) after(sequence uint64) []*change { return l.changes[sequence-l.start:] }

func (l *changeLog) add(c *change, topicSize func() int) {
	length := len(l.changes)
	if length > 0 && l.changes[length-1] == c {
		return
	}
	if length > 0 && length%minLog == 0 && length >= topicSize() {
		l.forget(length / 2)
	}
	l.changes = append(l.changes, c)
}

func (l *changeLog) forgetBefore(at time.Duration) {
	if old := sort.Search(len(l.changes), func(i int) bool { return l.changes[i].at >= at }); old > 0 {
		l.forget(old)
	}
}

func (l *changeLog) forget(count int) {
	l.start, l.changes = l.start+uint64(count), append([]*change(nil), l.changes[count:]...)
}
