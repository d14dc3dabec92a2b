package catalog

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

// maxPageBytes bounds what one write copies. A larger record has a page to itself.
const maxPageBytes = 4 << 10

// slot numbers a service or a check within its node. It stays the same for as long as the item exists.
type slot uint32

// items holds a node's services or its checks, each as the pb.SavedService or pb.SavedCheck of a snapshot.
// Generated structs would take three times the memory, and give the collector ten objects for each instance to visit.
//
// A copy of a sealed items may be changed, and must be sealed before it is shared.
type items struct {
	pages shared[page]
	byID  shared[slot]
	free  shared[slot]
}

// page holds the records of consecutive slots. That of a free slot is empty.
type page struct {
	first, count slot
	// data is the end of each record as four bytes, and then the records.
	data string
	// open stands in for data from a change until the next seal.
	open []encoded
}

func (p *page) record(s slot) encoded {
	at := s - p.first
	if p.open != nil {
		return p.open[at]
	}
	start := 4 * uint32(p.count)
	if at > 0 {
		start = p.end(at - 1)
	}
	return encoded(p.data[start:p.end(at)])
}

func (p *page) end(at slot) uint32 { return binary.LittleEndian.Uint32([]byte(p.data[4*at : 4*at+4])) }

func (it *items) len() int { return len(it.byID.list) }

func (it *items) pageOf(s slot) int {
	pages := it.pages.list
	low, high := 0, len(pages)
	for high-low > 1 {
		if middle := (low + high) / 2; pages[middle].first <= s {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// slots is one more than the highest slot that has been used.
func (it *items) slots() slot { return slot(len(it.byID.list) + len(it.free.list)) }

func (it *items) at(s slot) encoded { return it.pages.list[it.pageOf(s)].record(s) }

func idOf(saved encoded) string { return string(saved.one().one()) }

func (it *items) search(id string) (place int, found bool) {
	compare := func(s slot, id string) int { return strings.Compare(idOf(it.at(s)), id) }
	// A snapshot gives them in order.
	if it.len() > 0 && compare(it.byID.list[it.len()-1], id) < 0 {
		return it.len(), false
	}
	return slices.BinarySearchFunc(it.byID.list, id, compare)
}

func (it *items) has(id string) bool {
	_, found := it.search(id)
	return found
}

// find returns an empty record if no item has the ID.
func (it *items) find(id string) (slot, encoded) {
	place, found := it.search(id)
	if !found {
		return 0, ""
	}
	s := it.byID.list[place]
	return s, it.at(s)
}

// all yields the records in the order of their IDs.
func (it *items) all() iter.Seq2[slot, encoded] {
	return func(yield func(slot, encoded) bool) {
		for _, s := range it.byID.list {
			if !yield(s, it.at(s)) {
				return
			}
		}
	}
}

// differing yields the IDs whose records are not the same in both.
func (it *items) differing(other *items) iter.Seq[string] {
	return func(yield func(string) bool) {
		ours, theirs := it.byID.list, other.byID.list
		for len(ours)+len(theirs) > 0 {
			var own, their encoded
			if len(ours) > 0 {
				own = it.at(ours[0])
			}
			if len(theirs) > 0 {
				their = other.at(theirs[0])
			}
			id := idOf(own)
			switch {
			case their == "" || own != "" && id < idOf(their):
				ours = ours[1:]
			case own == "" || id > idOf(their):
				id, theirs = idOf(their), theirs[1:]
			default:
				ours, theirs = ours[1:], theirs[1:]
			}
			if own != their && !yield(id) {
				return
			}
		}
	}
}

// add stores a record whose ID is new.
func (it *items) add(id string, record encoded) slot {
	s := it.slots()
	if free := it.free.list; len(free) > 0 {
		s = free[len(free)-1]
		it.free.delete(len(free) - 1)
	}
	place, _ := it.search(id)
	it.byID.insert(place, s)
	it.set(s, record)
	return s
}

func (it *items) remove(id string) {
	place, _ := it.search(id)
	s := it.byID.list[place]
	it.byID.delete(place)
	it.free.insert(len(it.free.list), s)
	it.set(s, "")
	if it.len() == 0 {
		*it = items{}
	}
}

// set replaces the record in a slot, or fills the first slot that was never used.
func (it *items) set(s slot, record encoded) {
	if len(it.pages.list) == 0 {
		it.pages.insert(0, page{})
	}
	it.pages.own()
	p := &it.pages.list[it.pageOf(s)]
	if p.open == nil {
		open := make([]encoded, p.count, p.count+1)
		for at := range p.count {
			open[at] = p.record(p.first + at)
		}
		p.open = open
	}
	if s == p.first+p.count {
		p.open, p.count = append(p.open, ""), p.count+1
	}
	p.open[s-p.first] = record
}

func (it *items) seal() {
	if it.pages.owned {
		sealed := make([]page, 0, len(it.pages.list))
		for _, p := range it.pages.list {
			if p.open == nil {
				sealed = append(sealed, p)
			} else {
				sealed = appendPages(sealed, p.first, p.open)
			}
		}
		it.pages.list = sealed
	}
	it.pages.seal()
	it.byID.seal()
	it.free.seal()
}

// appendPages packs records into pages of about equal size, so that one that grows does not leave a trail of tiny ones.
func appendPages(pages []page, first slot, records []encoded) []page {
	total := 0
	for _, record := range records {
		total += 4 + len(record)
	}
	for len(records) > 0 {
		share := total / (1 + (total-1)/maxPageBytes)
		count, size := 1, 4+len(records[0])
		for ; count < len(records) && size < share && size+4+len(records[count]) <= maxPageBytes; count++ {
			size += 4 + len(records[count])
		}
		pages = append(pages, newPage(first, records[:count], size))
		first, records, total = first+slot(count), records[count:], total-size
	}
	return pages
}

func newPage(first slot, records []encoded, size int) page {
	var data strings.Builder
	data.Grow(size)
	end := 4 * len(records)
	for _, record := range records {
		end += len(record)
		var room [4]byte
		data.Write(binary.LittleEndian.AppendUint32(room[:0], uint32(end)))
	}
	for _, record := range records {
		data.WriteString(string(record))
	}
	return page{first: first, count: slot(len(records)), data: data.String()}
}

// shared is a list that earlier States may hold too. It is copied before its first change after a seal.
type shared[T any] struct {
	list  []T
	owned bool
}

func (s *shared[T]) own() {
	if !s.owned {
		s.list, s.owned = append(make([]T, 0, len(s.list)+1), s.list...), true
	}
}

func (s *shared[T]) insert(place int, value T) {
	s.own()
	s.list = slices.Insert(s.list, place, value)
}

func (s *shared[T]) delete(place int) {
	s.own()
	s.list = slices.Delete(s.list, place, place+1)
}

// seal gives back the room that growing left over.
func (s *shared[T]) seal() {
	if s.owned && cap(s.list) > len(s.list)+len(s.list)/8+1 {
		s.list = slices.Clone(s.list)
	}
	s.owned = false
}
