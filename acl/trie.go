package acl

import (
	"cmp"
	"slices"
	"strings"
)

// trie holds one resource's rules by name. Runs of bytes with no branch share a node, so its size
// follows the number of rules and not their length. The zero value is empty.
type trie struct {
	// label is the part of the name between the parent and this node. Only the root's is empty.
	label         string
	exact, prefix level
	// children are sorted by the first bytes of their labels, which all differ.
	children []*trie
}

func (t *trie) childFor(name string) (int, bool) {
	return slices.BinarySearchFunc(t.children, name[0], func(child *trie, first byte) int {
		return cmp.Compare(child.label[0], first)
	})
}

func (t *trie) add(r rule) {
	for rest := r.name; rest != ""; rest = rest[len(t.label):] {
		i, found := t.childFor(rest)
		if !found {
			t.children = slices.Insert(t.children, i, &trie{label: rest})
		}
		child := t.children[i]
		shared := 0
		for shared < min(len(rest), len(child.label)) && rest[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			t.children[i] = &trie{label: child.label[:shared], children: []*trie{child}}
			child.label = child.label[shared:]
		}
		t = t.children[i]
	}
	if r.prefix {
		t.prefix = max(t.prefix, r.level)
	} else {
		t.exact = max(t.exact, r.level)
	}
}

// find returns the level of the most specific rule that covers name.
func (t *trie) find(name string) level {
	longest := t.prefix
	for name != "" {
		i, found := t.childFor(name)
		if !found || !strings.HasPrefix(name, t.children[i].label) {
			return longest
		}
		t = t.children[i]
		name, longest = name[len(t.label):], cmp.Or(t.prefix, longest)
	}
	return cmp.Or(t.exact, longest)
}

// findTree returns the level of the longest prefix rule that covers all names with a prefix, and whether a rule for some of them is short of write.
func (t *trie) findTree(prefix string) (covering level, narrowed bool) {
	for covering = t.prefix; prefix != ""; covering = cmp.Or(t.prefix, covering) {
		i, found := t.childFor(prefix)
		if !found {
			return covering, false
		}
		t = t.children[i]
		rest, within := strings.CutPrefix(prefix, t.label)
		if !within {
			return covering, strings.HasPrefix(t.label, prefix) && t.narrows()
		}
		prefix = rest
	}
	return covering, t.narrows()
}

func (t *trie) narrows() bool {
	short := func(l level) bool { return l != unset && l != write }
	return short(t.exact) || short(t.prefix) || slices.ContainsFunc(t.children, (*trie).narrows)
}
