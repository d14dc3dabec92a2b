package views

import (
	"iter"
	"sync"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// maxBodies bounds the encoded answers that one Snapshot keeps.
const maxBodies = 8

// Snapshot is a view's content at one index. It never changes.
type Snapshot struct {
	Index uint64
	// Filtered means that the token's rights hide some of the topic.
	Filtered bool

	entries *btree.BTreeG[*Entry]
	bytes   int64
	step    *step

	mu     sync.Mutex
	bodies map[string]func() ([]byte, error)
}

// Entry is one entry of a topic: see pb.TopicKind. It is shared by every Snapshot in which it is the same.
type Entry struct {
	*pb.Entry

	once sync.Once
	json []byte
	err  error
}

// Entries yields the entries, ordered by node and then by service ID, or by service name.
func (s *Snapshot) Entries() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) { s.entries.Scan(yield) }
}

// Body returns what encode made of this Snapshot for a variant of the query, such as its route and
// parameters. Concurrent and later readers share the bytes, and must not change them.
func (s *Snapshot) Body(variant string, encode func() ([]byte, error)) ([]byte, error) {
	s.mu.Lock()
	body := s.bodies[variant]
	if body == nil {
		if s.bodies == nil || len(s.bodies) >= maxBodies {
			s.bodies = map[string]func() ([]byte, error){}
		}
		body = sync.OnceValues(encode)
		s.bodies[variant] = body
	}
	s.mu.Unlock()
	return body()
}

// JSON returns what encode made of this Entry, the first time that it was asked. A change to one
// instance then costs the encoding of that one. All callers for a topic must want the same shape.
func (e *Entry) JSON(encode func(*pb.Entry) ([]byte, error)) ([]byte, error) {
	e.once.Do(func() { e.json, e.err = encode(e.Entry) })
	return e.json, e.err
}

// after returns the Snapshot that an answer makes of s, with no Index yet, or s itself if it changes nothing. s may be nil.
func (s *Snapshot) after(answer *pb.Answer) *Snapshot {
	if s != nil && !answer.Whole && len(answer.Entries)+len(answer.Removed) == 0 && s.Filtered == answer.Filtered {
		return s
	}
	next := &Snapshot{Filtered: answer.Filtered}
	if s == nil {
		next.entries = btree.NewBTreeGOptions(func(a, b *Entry) bool { return a.Key < b.Key }, btree.Options{NoLocks: true})
	} else {
		next.entries, next.bytes = s.entries.Copy(), s.bytes
	}

	var changed []string
	for _, key := range s.removedBy(answer) {
		if old, found := next.entries.Delete(keyed(key)); found {
			next.bytes -= old.size()
			changed = append(changed, key)
		}
	}
	for _, given := range answer.Entries {
		entry := &Entry{Entry: given}
		old, found := next.entries.Get(entry)
		if found && proto.Equal(old.Entry, given) {
			continue
		}
		if found {
			next.bytes -= old.size()
		}
		next.entries.Set(entry)
		next.bytes += entry.size()
		changed = append(changed, given.Key)
	}
	next.step = s.stepTo(changed)
	switch {
	case s == nil || len(changed) > 0:
		return next
	case s.Filtered != next.Filtered:
		next.Index = s.Index // what the token cannot see must not wake it
		return next
	default:
		return s
	}
}

func keyed(key string) *Entry { return &Entry{Entry: &pb.Entry{Key: key}} }

func (s *Snapshot) removedBy(answer *pb.Answer) []string {
	if s == nil || !answer.Whole {
		return answer.Removed
	}
	kept := make(map[string]bool, len(answer.Entries))
	for _, entry := range answer.Entries {
		kept[entry.Key] = true
	}
	var removed []string
	for entry := range s.Entries() {
		if !kept[entry.Key] {
			removed = append(removed, entry.Key)
		}
	}
	return removed
}

func (e *Entry) size() int64 { return int64(proto.Size(e.Entry)) }
