package catalog

import (
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/muster-registry/muster/internal/pb"
)

// schema says what each field of a message holds, by number. It lets a snapshot's
// items be checked and kept as they are, in a fifth of the time that decoding takes.
type schema []fieldRule

type fieldRule struct {
	known, repeated bool
	kind            protoreflect.Kind
	inner           schema
}

// itemsSchema is made on first use, since only a server needs the descriptors that it loads.
var itemsSchema = sync.OnceValue(func() schema { return schemaOf((&pb.SavedItems{}).ProtoReflect().Descriptor()) })

func schemaOf(message protoreflect.MessageDescriptor) (s schema) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		for len(s) <= int(field.Number()) {
			s = append(s, fieldRule{})
		}
		rule := fieldRule{known: true, repeated: field.Cardinality() == protoreflect.Repeated, kind: field.Kind()}
		if rule.kind == protoreflect.MessageKind {
			rule.inner = schemaOf(field.Message())
		}
		s[field.Number()] = rule
	}
	return s
}

// plain reports whether a message is as an encoder writes it: known fields in order, of the right types, and none twice unless it may be.
func (s schema) plain(message []byte) bool {
	for last := protowire.Number(0); len(message) > 0; {
		number, wireType, size := protowire.ConsumeTag(message)
		if size < 0 || int(number) >= len(s) {
			return false
		}
		rule := &s[number]
		if !rule.known || number < last || number == last && !rule.repeated {
			return false
		}
		valueSize := rule.consume(wireType, message[size:])
		if valueSize < 0 {
			return false
		}
		last, message = number, message[size+valueSize:]
	}
	return true
}

// consume returns the size of a field's value, or a negative number if it is not sound.
func (r *fieldRule) consume(wireType protowire.Type, data []byte) int {
	const unsound = -1
	if r.kind != protoreflect.StringKind && r.kind != protoreflect.MessageKind {
		if wireType != protowire.VarintType {
			return unsound
		}
		_, size := protowire.ConsumeVarint(data)
		return size
	}
	value, size := protowire.ConsumeBytes(data)
	switch {
	case wireType != protowire.BytesType, size < 0,
		r.kind == protoreflect.StringKind && !utf8.Valid(value),
		r.kind == protoreflect.MessageKind && !r.inner.plain(value):
		return unsound
	}
	return size
}
