package document

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Decode fills the struct that into points to from an object. Its error is an *Error.
//
// A key matches a field's name, or the name in its json tag, in any letter case and with or without
// underscores. The tag `alias:"a,b"` gives a field further names. A key with no field is an error. The
// keys of a map are kept as written. Embedded structs, but not embedded pointers, lend their fields.
//
// An object may be repeated or wrapped in a list: a struct or map takes the members of them all, and
// a slice of structs an element from each. Any other key may repeat only with the same value.
//
// Decode adds to what into already holds. It appends to slices, adds to maps, and leaves alone a
// field that is absent or null, so decoding documents in turn merges them.
//
// A time.Duration is read from a string, a type with UnmarshalText or UnmarshalJSON reads itself, and
// a Node field keeps its part of the tree.
func (n *Node) Decode(into any) error {
	_, err := n.DecodeExcept(into, nil)
	return err
}

// Aside is a member that DecodeExcept did not decode.
type Aside struct {
	// Path is the caller's own spelling of the path that it matched.
	Path string
	Node *Node
}

// DecodeExcept is Decode for documents that may hold keys for which into has no field. It returns the
// members at those paths, which are keys joined by dots, with no list indexes.
func (n *Node) DecodeExcept(into any, paths []string) ([]Aside, error) {
	d := decoder{asidePaths: paths, path: make([]step, 0, 4)}
	target := reflect.ValueOf(into).Elem()
	if n.Kind != Object && target.Kind() != reflect.Slice {
		return nil, d.mismatch(n, "an object")
	}
	if err := d.value(n, target); err != nil {
		return nil, err
	}
	return d.aside, nil
}

type decoder struct {
	path       []step
	asidePaths []string
	aside      []Aside
}

// step leads to a member by its key or, where index is not negative, to an element.
type step struct {
	key   string
	index int
}

func (d *decoder) fail(n *Node, format string, args ...any) *Error {
	var path strings.Builder
	for _, s := range d.path {
		switch {
		case s.index >= 0:
			fmt.Fprintf(&path, "[%d]", s.index)
		case s.key == "" || strings.ContainsFunc(s.key, func(r rune) bool { return r == '.' || r == ' ' || !strconv.IsPrint(r) }):
			fmt.Fprintf(&path, "[%.64q]", s.key)
		default:
			path.WriteString("." + shorten(s.key, 64))
		}
	}
	return &Error{Line: n.Line, Path: strings.TrimPrefix(path.String(), "."), Problem: fmt.Sprintf(format, args...)}
}

func (d *decoder) mismatch(n *Node, want string) *Error {
	return d.fail(n, "expected %s, found %s", want, n.Kind)
}

func (d *decoder) value(n *Node, into reflect.Value) error {
	switch info := infoOf(into.Type()); info.shape {
	case pointerShape:
		if into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		return d.value(n, into.Elem())
	case structShape:
		return d.fillStruct(n, into, info)
	case mapShape:
		return d.fillMap(n, into)
	case sliceShape:
		return d.fillSlice(n, into)
	case nodeShape:
		into.Set(reflect.ValueOf(n).Elem())
		return nil
	case durationShape:
		return d.duration(n, into)
	case customShape:
		return d.custom(n, into)
	default:
		return d.scalar(n, into)
	}
}

// members returns those of an object, or of every object in a list.
func (d *decoder) members(n *Node) ([]Node, error) {
	switch n.Kind {
	case Object:
		return n.Children, nil
	case List:
		var all []Node
		for i := range n.Children {
			block := &n.Children[i]
			if block.Kind != Object && block.Kind != Null {
				return nil, d.mismatch(block, "an object")
			}
			all = append(all, block.Children...)
		}
		return all, nil
	default:
		return nil, d.mismatch(n, "an object")
	}
}

// assignment sends a member to one slot: a struct's field or a map's entry.
type assignment struct {
	slot   int
	member *Node
}

// nextSlot splits sorted assignments into those for the first slot and the rest.
func nextSlot(sorted []assignment) (same, rest []assignment) {
	end := 1
	for end < len(sorted) && sorted[end].slot == sorted[0].slot {
		end++
	}
	return sorted[:end], sorted[end:]
}

func bySlot(a, b assignment) int { return cmp.Compare(a.slot, b.slot) }

func (d *decoder) fillStruct(n *Node, into reflect.Value, info *typeInfo) error {
	members, err := d.members(n)
	if err != nil {
		return err
	}
	todo := make([]assignment, 0, 16)
	for i := range members {
		member := &members[i]
		if f := info.field(member.Key); f == nil {
			if err := d.setAside(member, info); err != nil {
				return err
			}
		} else if member.Kind != Null {
			todo = append(todo, assignment{f.number, member})
		}
	}
	slices.SortStableFunc(todo, bySlot)
	for len(todo) > 0 {
		var same []assignment
		same, todo = nextSlot(todo)
		if err := d.assign(same, into.FieldByIndex(info.field(same[0].member.Key).index)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) fillMap(n *Node, into reflect.Value) error {
	members, err := d.members(n)
	if err != nil {
		return err
	}
	todo := make([]assignment, 0, 16)
	slots := map[string]int{}
	for i := range members {
		if member := &members[i]; member.Kind != Null {
			if _, seen := slots[member.Key]; !seen {
				slots[member.Key] = i
			}
			todo = append(todo, assignment{slots[member.Key], member})
		}
	}
	if into.IsNil() {
		into.Set(reflect.MakeMapWithSize(into.Type(), len(slots)))
	}
	slices.SortStableFunc(todo, bySlot)
	key, entry := reflect.New(into.Type().Key()).Elem(), reflect.New(into.Type().Elem()).Elem()
	for len(todo) > 0 {
		var same []assignment
		same, todo = nextSlot(todo)
		entry.SetZero()
		if err := d.assign(same, entry); err != nil {
			return err
		}
		key.SetString(strings.Clone(same[0].member.Key))
		into.SetMapIndex(key, entry)
	}
	return nil
}

// assign fills one slot from all the members that name it.
func (d *decoder) assign(same []assignment, into reflect.Value) error {
	n := same[0].member
	d.path = append(d.path, step{n.Key, -1})
	if len(same) > 1 && holdsBlocks(into.Type()) {
		n = &Node{Kind: List, Line: n.Line, Key: n.Key}
		for _, a := range same {
			if a.member.Kind == List {
				n.Children = append(n.Children, a.member.Children...)
			} else {
				n.Children = append(n.Children, *a.member)
			}
		}
	} else {
		for _, a := range same[1:] {
			if !a.member.Equal(n) {
				d.path[len(d.path)-1].key = a.member.Key
				return d.fail(a.member, "already set to another value by %.64q on line %d; keep one", n.Key, n.Line)
			}
		}
	}
	err := d.value(n, into)
	d.path = d.path[:len(d.path)-1]
	return err
}

func (d *decoder) fillSlice(n *Node, into reflect.Value) error {
	elements := n.Children
	if n.Kind == Object && holdsBlocks(into.Type()) {
		elements = []Node{*n}
	} else if n.Kind != List {
		return d.mismatch(n, "a list")
	}
	if into.IsNil() {
		into.Set(reflect.MakeSlice(into.Type(), 0, len(elements)))
	}
	into.Grow(len(elements))
	for i := range elements {
		if elements[i].Kind == Null {
			continue
		}
		last := into.Len()
		into.SetLen(last + 1)
		into.Index(last).SetZero()
		d.path = append(d.path, step{index: i})
		if err := d.value(&elements[i], into.Index(last)); err != nil {
			return err
		}
		d.path = d.path[:len(d.path)-1]
	}
	return nil
}
