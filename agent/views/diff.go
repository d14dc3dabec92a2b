package views

import (
	"iter"
	"slices"
)

// step names the entries in which a Snapshot differs from the one before it.
type step struct {
	keys     []string
	previous *step // nil where the record begins
	total    int   // of the keys in this step and those before
}

// stepTo returns the step from s, which may be nil. The record begins again once it is as long as the view,
// since comparing every entry then costs no more than going through it.
func (s *Snapshot) stepTo(keys []string) *step {
	if s == nil || s.step.total+len(keys)+1 > s.entries.Len() {
		return &step{}
	}
	return &step{keys, s.step, s.step.total + len(keys) + 1}
}

// Since yields, in order, each entry that differs from an older Snapshot's, as it was and as it is. The first
// is nil for an entry that was added, and the second for one that was removed. old may be nil.
func (s *Snapshot) Since(old *Snapshot) iter.Seq2[*Entry, *Entry] {
	var keys []string
	at := s.step
	for ; old != nil && at != old.step && at.previous != nil; at = at.previous {
		keys = append(keys, at.keys...)
	}
	if old == nil || at != old.step {
		return s.compare(old)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	return func(yield func(was, is *Entry) bool) {
		for _, key := range keys {
			was, _ := old.entries.Get(keyed(key))
			if is, _ := s.entries.Get(keyed(key)); was != is && !yield(was, is) {
				return
			}
		}
	}
}

// compare is Since, by going through both Snapshots.
func (s *Snapshot) compare(old *Snapshot) iter.Seq2[*Entry, *Entry] {
	return func(yield func(was, is *Entry) bool) {
		var before []*Entry
		if old != nil {
			before = old.entries.Items()
		}
		for is := range s.Entries() {
			for ; len(before) > 0 && before[0] != is && before[0].Key < is.Key; before = before[1:] {
				if !yield(before[0], nil) {
					return
				}
			}
			var was *Entry
			if len(before) > 0 && before[0].Key == is.Key {
				was, before = before[0], before[1:]
			}
			if was != is && !yield(was, is) {
				return
			}
		}
		for _, was := range before {
			if !yield(was, nil) {
				return
			}
		}
	}
}
