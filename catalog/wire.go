package catalog

import (
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// encoded is a protobuf message that this package made. It is a string, so that its fields can be sliced out and shared.
type encoded string

// The numbers of the fields that are read or written without decoding. They are those in the .proto files, which never change.
const (
	nodeName, nodeMeta, nodeHolder protowire.Number = 2, 5, 7

	itemID, itemName protowire.Number = 1, 2

	keyValue, keySession, keyModifyIndex protowire.Number = 2, 4, 7
	snapshotKeys, savedKeys              protowire.Number = 12, 1

	serviceTags, serviceAddress, servicePort, serviceSocketPath    protowire.Number = 3, 4, 5, 6
	serviceMeta, serviceTaggedAddresses                            protowire.Number = 7, 8
	servicePassingWeight, serviceWarningWeight, serviceTagOverride protowire.Number = 9, 10, 11
	serviceAgentTags                                               protowire.Number = 12
	serviceLocality, servicePorts                                  protowire.Number = 15, 16
	localityRegion, localityZone                                   protowire.Number = 1, 2

	checkServiceID, checkNotes, checkStatus, checkOutput, checkType protowire.Number = 3, 4, 5, 6, 7
	checkInterval, checkTimeout                                     protowire.Number = 8, 9
	checkDefinition, checkLeaseFloor, checkExpiry                   protowire.Number = 10, 11, 12
	definitionTTL                                                   protowire.Number = 2

	mapKey, mapValue protowire.Number = 1, 2

	savedItem, savedLikeLast                      protowire.Number = 1, 2
	savedServices, savedChecks, snapshotItems     protowire.Number = 1, 2, 4
	entryKey, entryNode, entryService, entryCheck protowire.Number = 1, 2, 3, 4
)

// encode gives equal records equal bytes. A record came through a decoder, which checked its text, so this cannot fail.
func encode(m proto.Message) encoded {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("catalog: encode a %s: %v", proto.MessageName(m), err))
	}
	return encoded(data)
}

// decode is the inverse of encode. The result keeps no page alive.
func decode[M any, P interface {
	*M
	proto.Message
}](e encoded) P {
	m := P(new(M))
	if err := proto.Unmarshal([]byte(e), m); err != nil {
		panic(fmt.Sprintf("catalog: decode a stored %s: %v", proto.MessageName(m), err))
	}
	return m
}

// field is one field of a message. The catalog's records hold only varints and fields with a length.
type field struct {
	number protowire.Number
	varint uint64
	value  encoded // of a field with a length
	whole  encoded // with its tag
}

func (e encoded) fields() iter.Seq[field] {
	return func(yield func(field) bool) {
		for e != "" {
			f := e.first()
			if !yield(f) {
				return
			}
			e = e[len(f.whole):]
		}
	}
}

// first reads the field that a message starts with.
func (e encoded) first() field {
	tag, tagSize := e.varint()
	varint, size := e[tagSize:].varint()
	number, kind := protowire.DecodeTag(tag)
	start := tagSize + size
	if kind != protowire.BytesType {
		return field{number: number, varint: varint, whole: e[:start]}
	}
	return field{number: number, value: e[start : start+int(varint)], whole: e[:start+int(varint)]}
}

// one returns the value of field 1, which has a length and comes first if it is there. Searches do little else.
func (e encoded) one() encoded {
	const tag = 1<<3 | byte(protowire.BytesType)
	if e == "" || e[0] != tag {
		return ""
	}
	length, size := e[1:].varint()
	return e[1+size:][:length]
}

// varint is protowire.ConsumeVarint for a string.
func (e encoded) varint() (value uint64, size int) {
	for ; ; size++ {
		value |= uint64(e[size]&0x7f) << (7 * size)
		if e[size] < 0x80 {
			return value, size + 1
		}
	}
}

// field returns the first with a number, or the zero field.
func (e encoded) field(number protowire.Number) field {
	for f := range e.fields() {
		if f.number == number {
			return f
		}
	}
	return field{}
}

// appendOnly adds the fields that have one of the numbers, and appendWithout those that do not.
func (e encoded) appendOnly(to []byte, numbers ...protowire.Number) []byte {
	for f := range e.fields() {
		if slices.Contains(numbers, f.number) {
			to = append(to, f.whole...)
		}
	}
	return to
}

func (e encoded) appendWithout(to []byte, numbers ...protowire.Number) []byte {
	for f := range e.fields() {
		if !slices.Contains(numbers, f.number) {
			to = append(to, f.whole...)
		}
	}
	return to
}

func appendField[V ~string | ~[]byte](to []byte, number protowire.Number, value V) []byte {
	to = protowire.AppendTag(to, number, protowire.BytesType)
	to = protowire.AppendVarint(to, uint64(len(value)))
	return append(to, value...)
}

func appendVarint(to []byte, number protowire.Number, value uint64) []byte {
	to = protowire.AppendTag(to, number, protowire.VarintType)
	return protowire.AppendVarint(to, value)
}
