package document

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// shape is the way that a Go type is filled.
type shape uint8

const (
	scalarShape shape = iota
	pointerShape
	structShape
	mapShape
	sliceShape
	nodeShape
	durationShape
	// customShape is left to the type's own unmarshaler, or to encoding/json.
	customShape
)

// typeInfo is what decoding needs to know of a type, worked out once.
type typeInfo struct {
	shape shape
	// fields has an entry for each name and alias of a struct's fields, by FoldKey.
	fields map[string]*field
	// names are the fields' own names, in order.
	names []string
}

type field struct {
	// number is the field's place in names.
	number int
	index  []int
}

// types maps a reflect.Type to its *typeInfo. The program's types bound it.
var types sync.Map

func infoOf(t reflect.Type) *typeInfo {
	if known, ok := types.Load(t); ok {
		return known.(*typeInfo)
	}
	info := &typeInfo{shape: shapeOf(t)}
	if info.shape == structShape {
		info.fields = map[string]*field{}
		info.addFields(t)
	}
	types.Store(t, info)
	return info
}

func shapeOf(t reflect.Type) shape {
	pointer := reflect.PointerTo(t)
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[Node]():
		return nodeShape
	case t == reflect.TypeFor[time.Duration]():
		return durationShape
	case kind == reflect.Pointer:
		return pointerShape
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()),
		pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()),
		kind == reflect.Interface, t == reflect.TypeFor[[]byte]():
		return customShape
	case kind == reflect.Struct:
		return structShape
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		return mapShape
	case kind == reflect.Slice:
		return sliceShape
	default:
		return scalarShape
	}
}

func (info *typeInfo) addFields(t reflect.Type) {
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if !f.IsExported() || name == "-" || f.Anonymous && f.Type.Kind() == reflect.Struct {
			continue
		}
		if name == "" {
			name = f.Name
		}
		entry := &field{number: len(info.names), index: f.Index}
		info.names = append(info.names, name)
		info.fields[FoldKey(name)] = entry
		for alias := range strings.FieldsFuncSeq(f.Tag.Get("alias"), func(r rune) bool { return r == ',' }) {
			info.fields[FoldKey(alias)] = entry
		}
	}
}

func (info *typeInfo) field(key string) *field {
	var buffer [64]byte
	return info.fields[string(appendFolded(buffer[:0], key))]
}

// holdsBlocks reports whether t is filled from objects, of which a document may then give several.
func holdsBlocks(t reflect.Type) bool {
	s := infoOf(t).shape
	if s == pointerShape || s == sliceShape {
		return holdsBlocks(t.Elem())
	}
	return slices.Contains([]shape{structShape, mapShape, nodeShape}, s)
}
