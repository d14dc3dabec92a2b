package catalog

import (
	"iter"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	// IndexScale leaves room between two Raft indexes, on the scale that clients see. The transactions of one
	// entry each take a place there, and so does each change that a lease makes to an answer.
	IndexScale = 1024

	// MaxKeyBytes bounds a key's name.
	MaxKeyBytes = 1024
	// MaxValueBytes is what limits.kv_max_value_size may be raised to.
	MaxValueBytes = 4 << 20
	// keyOverhead is about what a key costs in memory beside its name and value, and counts against the quota.
	keyOverhead = 128
	// With more tombstones than this, all are dropped. A blocking query may then return once with no change.
	maxTombstones = 16_384
)

// StoredKey is an encoded pb.Key, which holds no pointer for the collector to follow. It is empty for none.
type StoredKey string

// Decode gives nil for none.
func (k StoredKey) Decode() *pb.Key {
	if k == "" {
		return nil
	}
	return decode[pb.Key](encoded(k))
}

// ModifyIndex is 0 for none.
func (k StoredKey) ModifyIndex() uint64 { return encoded(k).field(keyModifyIndex).varint }

// Session is the holder of its lock, or "".
func (k StoredKey) Session() string { return string(encoded(k).field(keySession).value) }

// withoutValue is Decode without the copy of what may be large.
func (k StoredKey) withoutValue() *pb.Key {
	return StoredKey(encoded(k).appendWithout(nil, keyValue)).Decode()
}

func (k StoredKey) value() string { return string(encoded(k).field(keyValue).value) }

type keyTables struct {
	byName table[StoredKey]
	size   uint64 // as the quota counts
	index  uint64 // of the last change

	// tombstones has the index at which each of some keys was deleted. No other key was deleted after forgotten.
	tombstones table[uint64]
	forgotten  uint64
}

func newKeyTables() keyTables {
	return keyTables{byName: newTable[StoredKey](), tombstones: newTable[uint64]()}
}

func (k keyTables) fork() keyTables {
	k.byName, k.tombstones = k.byName.fork(), k.tombstones.fork()
	return k
}

// Key finds a key by its name.
func (s *State) Key(name string) StoredKey { return s.keys.byName.get(name) }

// Keys yields, by name, those that start with a prefix.
func (s *State) Keys(prefix string) iter.Seq2[string, StoredKey] {
	return s.keys.byName.withPrefix(prefix)
}

// KeysSize is what all keys count against the quota.
func (s *State) KeysSize() uint64 { return s.keys.size }

// KeysIndex is that of the last change to any key.
func (s *State) KeysIndex() uint64 { return s.keys.index }

// KeyIndex is a key's ModifyIndex or, if there is no such key, at least that of its deletion. It is never 0.
func (s *State) KeyIndex(name string) uint64 {
	if key := s.Key(name); key != "" {
		return key.ModifyIndex()
	}
	return max(s.keys.tombstones.get(name), s.keys.forgotten, 1)
}

// TreeIndex is at least that of the last change to a key that starts with a prefix. It goes through all of them.
func (s *State) TreeIndex(prefix string) uint64 {
	index := max(s.keys.forgotten, 1)
	for _, key := range s.Keys(prefix) {
		index = max(index, key.ModifyIndex())
	}
	for _, deleted := range s.keys.tombstones.withPrefix(prefix) {
		index = max(index, deleted)
	}
	return index
}

func sizeOf(name string, valueBytes int) uint64 { return uint64(keyOverhead + len(name) + valueBytes) }

// stepIndex is the index of the current transaction.
func (t *Txn) stepIndex() uint64 { return t.Index*IndexScale + t.position }

// putKey stores a key whose indexes it sets. As in Consul, a write that changes nothing leaves them alone.
func (t *Txn) putKey(key *pb.Key, old StoredKey) {
	before := old.withoutValue()
	key.CreateIndex, key.ModifyIndex = before.GetCreateIndex(), before.GetModifyIndex()
	if old != "" && key.Flags == before.Flags && key.Session == before.Session && string(key.Value) == old.value() {
		return
	}
	key.ModifyIndex = t.stepIndex()
	if old == "" {
		key.CreateIndex = key.ModifyIndex
	}
	t.storeKey(key, old)
	t.keyChanged(key.Name)
}

func (t *Txn) storeKey(key *pb.Key, old StoredKey) {
	t.unaccount(key.Name, old)
	t.keys.byName.set(key.Name, StoredKey(encode(key)))
	t.keys.size += sizeOf(key.Name, len(key.Value))
	if key.Session != "" {
		t.sessions.locks.set(pair(key.Session, key.Name), struct{}{})
	}
}

// unaccount takes a key out of the size and the index of locks.
func (t *Txn) unaccount(name string, old StoredKey) {
	if old == "" {
		return
	}
	t.keys.size -= sizeOf(name, len(old.value()))
	if holder := old.Session(); holder != "" {
		t.sessions.locks.remove(pair(holder, name))
	}
}

func (t *Txn) deleteKey(name string) {
	old := t.Key(name)
	if old == "" {
		return
	}
	t.unaccount(name, old)
	t.keys.byName.remove(name)
	t.keyChanged(name)
	if t.keys.tombstones.len() >= maxTombstones {
		t.keys.tombstones, t.keys.forgotten = newTable[uint64](), t.stepIndex()
	}
	if t.keys.forgotten < t.stepIndex() {
		t.keys.tombstones.set(name, t.stepIndex())
	}
}

func (t *Txn) deleteTree(prefix string) {
	for _, name := range slices.Collect(keysOf(t.Keys(prefix))) {
		t.deleteKey(name)
	}
}

func (t *Txn) keyChanged(name string) {
	t.keys.index = t.stepIndex()
	t.changes.Keys = append(t.changes.Keys, name)
}
