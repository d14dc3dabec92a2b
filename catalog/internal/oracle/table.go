package oracle

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
)

// treeDegree keeps nodes small, because every Raft batch copies the path to each row that it changes.
const treeDegree = 8

// table is a copy-on-write ordered map. Once forked it must not change, and then needs no lock.
type table[V any] struct{ tree *btree.Map[string, V] }

func newTable[V any]() table[V] { return table[V]{btree.NewMap[string, V](treeDegree)} }

func (t table[V]) fork() table[V] { return table[V]{t.tree.Copy()} }

func (t table[V]) len() int { return t.tree.Len() }

// get returns the zero value for a missing row.
func (t table[V]) get(key string) V {
	value, _ := t.tree.Get(key)
	return value
}

func (t table[V]) set(key string, value V) { t.tree.Set(key, value) }
func (t table[V]) remove(key string)       { t.tree.Delete(key) }

func (t table[V]) rows() iter.Seq2[string, V] { return t.tree.Scan }

func (t table[V]) values() iter.Seq[V] { return valuesOf(t.rows()) }

// groups is a table with two keys. Each group has its own tree, which keeps rows short and comparisons few.
type groups[V any] struct {
	byName table[group[V]]
	size   int
	// generation counts the forks. A group from an earlier one is shared, and is forked before it changes.
	generation uint64
}

type group[V any] struct {
	table[V]
	generation uint64
}

func newGroups[V any]() groups[V] { return groups[V]{byName: newTable[group[V]]()} }

func (g *groups[V]) fork() groups[V] { return groups[V]{g.byName.fork(), g.size, g.generation + 1} }

// count is the number of rows in a group.
func (g *groups[V]) count(name string) int {
	if rows := g.byName.get(name); rows.tree != nil {
		return rows.len()
	}
	return 0
}

func (g *groups[V]) get(name, key string) (value V) {
	if rows := g.byName.get(name); rows.tree != nil {
		return rows.get(key)
	}
	return value
}

func (g *groups[V]) set(name, key string, value V) {
	if _, replaced := g.own(name).tree.Set(key, value); !replaced {
		g.size++
	}
}

func (g *groups[V]) remove(name, key string) {
	rows := g.own(name)
	if _, found := rows.tree.Delete(key); found {
		g.size--
	}
	if rows.len() == 0 {
		g.byName.remove(name)
	}
}

// own returns a group that may be changed.
func (g *groups[V]) own(name string) table[V] {
	rows := g.byName.get(name)
	switch {
	case rows.tree == nil:
		rows.table = newTable[V]()
	case rows.generation != g.generation:
		rows.table = rows.fork()
	default:
		return rows.table
	}
	g.byName.set(name, group[V]{rows.table, g.generation})
	return rows.table
}

// rows yields, in order, the rows of a group whose keys begin with prefix.
func (g *groups[V]) rows(name, prefix string) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		if rows := g.byName.get(name); rows.tree != nil {
			rows.tree.Ascend(prefix, func(key string, value V) bool { return strings.HasPrefix(key, prefix) && yield(key, value) })
		}
	}
}

func (g *groups[V]) values(name string) iter.Seq[V] { return valuesOf(g.rows(name, "")) }

func valuesOf[V any](rows iter.Seq2[string, V]) iter.Seq[V] {
	return func(yield func(V) bool) { rows(func(_ string, value V) bool { return yield(value) }) }
}

// pair is a key that sorts by one name, then by another. Names hold no NUL.
func pair(first, second string) string { return first + "\x00" + second }

func unpair(key string) (first, second string) {
	first, second, _ = strings.Cut(key, "\x00")
	return first, second
}
