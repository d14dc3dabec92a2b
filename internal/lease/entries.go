package lease

import (
	"hash/maphash"
	"iter"
	"slices"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

// entry is a lease, a check that needs one, or both. It holds no pointer, so the collector need not look at a million of them.
type entry struct {
	version       uint64 // 0 for no lease
	deadline, ttl time.Duration
	lastHeartbeat int64

	// What the catalog holds: its check's lease floor and, if recorded is set, the version that it has as expired.
	floor, expiredVersion uint64

	// since is when the lease went missing or, if no check needs it, when it was last of use.
	since time.Duration
	// askAt is when the peers are to be asked about it or, once they have been, when they were.
	askAt time.Duration

	idStart  uint32
	idLength uint16
	status   int8
	stage    stage

	isNode   bool
	needed   bool // the catalog has the check, and not as critical
	recorded bool // the catalog has it as expired
	missing  bool // it is needed, and there is no lease that counts
	ended    bool
	near     bool // its deadline is so close that it limits answers
	over     bool // judged by this server
	disputed bool // the catalog's recorded expiry differs from this server's judgement
}

// stage is how far an entry is on its way to being judged.
type stage uint8

const (
	idle stage = iota
	waiting
	due
	asked
)

func (e *entry) leaseStatus() pb.Status { return pb.Status(e.status) }

// entries are an agent's leases, by check ID. A pointer to one is good until the next add or keep.
type entries struct {
	list []entry
	ids  []byte
	// index is a hash table of places in list, each plus one. Its length is a power of two.
	index []uint32
	// outputs holds those that are not empty, as few are.
	outputs map[string]string
}

var idSeed = maphash.MakeSeed()

func (s *entries) idBytes(e *entry) []byte { return s.ids[e.idStart:][:e.idLength] }

func (s *entries) id(e *entry) string { return string(s.idBytes(e)) }

func (s *entries) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i := range s.list {
			if !yield(&s.list[i]) {
				return
			}
		}
	}
}

// find returns nil if there is none.
func (s *entries) find(id string) *entry {
	if len(s.index) == 0 {
		return nil
	}
	mask := uint64(len(s.index) - 1)
	for at := maphash.String(idSeed, id) & mask; s.index[at] != 0; at = (at + 1) & mask {
		if e := &s.list[s.index[at]-1]; string(s.idBytes(e)) == id {
			return e
		}
	}
	return nil
}

func (s *entries) add(id string) *entry {
	s.list = append(s.list, entry{idStart: uint32(len(s.ids)), idLength: uint16(len(id))})
	s.ids = append(s.ids, id...)
	if s.crowded(len(s.index)) {
		s.reindex()
	} else {
		s.place(len(s.list) - 1)
	}
	return &s.list[len(s.list)-1]
}

func (s *entries) crowded(indexLength int) bool { return 4*len(s.list) > 3*indexLength }

func (s *entries) reindex() {
	length := 4
	for s.crowded(length) {
		length *= 2
	}
	s.index = make([]uint32, length)
	for i := range s.list {
		s.place(i)
	}
}

func (s *entries) place(i int) {
	mask := uint64(len(s.index) - 1)
	at := maphash.Bytes(idSeed, s.idBytes(&s.list[i])) & mask
	for s.index[at] != 0 {
		at = (at + 1) & mask
	}
	s.index[at] = uint32(i + 1)
}

// keep drops the entries that are not wanted, and gives back the room that growing left over.
func (s *entries) keep(wanted func(*entry) bool) {
	if slices.ContainsFunc(s.list, func(e entry) bool { return !wanted(&e) }) {
		var kept entries
		for e := range s.all() {
			if wanted(e) {
				added := kept.add(s.id(e))
				moved := *e
				moved.idStart = added.idStart
				*added = moved
				kept.setOutput(s.id(e), s.output(e))
			}
		}
		*s = kept
	}
	s.list, s.ids = trimmed(s.list), trimmed(s.ids)
}

func trimmed[T any](list []T) []T {
	if cap(list) > len(list)+len(list)/8 {
		return slices.Clone(list)
	}
	return list
}

func (s *entries) output(e *entry) string { return s.outputs[string(s.idBytes(e))] }

func (s *entries) setOutput(id, output string) {
	if output == "" {
		delete(s.outputs, id)
		return
	}
	if s.outputs == nil {
		s.outputs = map[string]string{}
	}
	s.outputs[id] = output
}
