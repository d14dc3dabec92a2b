package catalog

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
)

// key orders rows by up to three strings.
type key [3]string

type row[V any] struct {
	key   key
	value V
}

// table is a copy-on-write ordered map. Once forked it must not change, and then needs no lock.
type table[V any] struct{ tree *btree.BTreeG[row[V]] }

func newTable[V any]() table[V] {
	less := func(a, b row[V]) bool {
		for i := range a.key {
			if order := strings.Compare(a.key[i], b.key[i]); order != 0 {
				return order < 0
			}
		}
		return false
	}
	// Small nodes, because every Raft batch copies the path to each row that it changes.
	return table[V]{btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 8})}
}

func (t table[V]) fork() table[V] { return table[V]{t.tree.Copy()} }

// get returns the zero value for a missing row.
func (t table[V]) get(k key) V {
	found, _ := t.tree.Get(row[V]{key: k})
	return found.value
}

func (t table[V]) set(k key, value V) (replaced bool) {
	_, replaced = t.tree.Set(row[V]{k, value})
	return replaced
}

func (t table[V]) remove(k key) { t.tree.Delete(row[V]{key: k}) }

// rows yields, in order, the rows whose keys begin with prefix.
func (t table[V]) rows(prefix ...string) iter.Seq2[key, V] {
	return func(yield func(key, V) bool) {
		var first key
		copy(first[:], prefix)
		t.tree.Ascend(row[V]{key: first}, func(r row[V]) bool {
			for i, part := range prefix {
				if r.key[i] != part {
					return false
				}
			}
			return yield(r.key, r.value)
		})
	}
}

func (t table[V]) values(prefix ...string) iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, value := range t.rows(prefix...) {
			if !yield(value) {
				return
			}
		}
	}
}
