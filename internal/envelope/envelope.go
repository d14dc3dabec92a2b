// Package envelope wraps every stored value with its format version and a checksum.
package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"
)

// Overhead is what sealing adds: a CRC-32C, then the format version.
const Overhead = 5

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

var (
	// ErrDamaged means that stored bytes are not what was written.
	ErrDamaged = errors.New("damaged")
	// ErrNewer means that a later release wrote them.
	ErrNewer = errors.New("written by a newer version of Muster")
)

// Format is the version of one kind of stored data.
type Format byte

// Seal encodes m. The checksum also covers key, so a value cannot turn up under another.
func (f Format) Seal(key []byte, m proto.Message) ([]byte, error) {
	sealed := make([]byte, Overhead, Overhead+proto.Size(m))
	sealed[Overhead-1] = byte(f)
	sealed, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(sealed, m)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", proto.MessageName(m).Name(), err)
	}
	binary.BigEndian.PutUint32(sealed, checksum(key, sealed))
	return sealed, nil
}

// AppendSealed adds what Seal would make, with no key, of a message that is encoded already.
func (f Format) AppendSealed(to, encoded []byte) []byte {
	start := len(to)
	to = append(to, 0, 0, 0, 0, byte(f))
	to = append(to, encoded...)
	binary.BigEndian.PutUint32(to[start:], checksum(nil, to[start:]))
	return to
}

// Check verifies sealed without decoding it.
func (f Format) Check(key, sealed []byte) error {
	if len(sealed) < Overhead || binary.BigEndian.Uint32(sealed) != checksum(key, sealed) {
		return fmt.Errorf("%w: a checksum does not match", ErrDamaged)
	}
	if version := Format(sealed[Overhead-1]); version > f {
		return fmt.Errorf("%w (format %d; this one reads up to %d)", ErrNewer, version, f)
	}
	return nil
}

// Open verifies sealed and decodes it into m, which keeps no reference to it. A field that this
// release does not know gives ErrNewer, and m then holds the others.
func (f Format) Open(key, sealed []byte, m proto.Message) error {
	if err := f.Check(key, sealed); err != nil {
		return err
	}
	return Decode(sealed[Overhead:], m)
}

// Decode is the rest of Open, for what follows the Overhead of a value that has passed Check.
func Decode(encoded []byte, m proto.Message) error {
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, m); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	// Comparing sizes is far cheaper than looking for unknown fields by reflection.
	known := proto.Size(m)
	if known == len(encoded) {
		return nil
	}
	whole := m.ProtoReflect().New().Interface()
	if err := proto.Unmarshal(encoded, whole); err != nil || proto.Size(whole) == known {
		return err
	}
	return fmt.Errorf("%w (a %s has a field that this one does not know)", ErrNewer, proto.MessageName(m).Name())
}

func checksum(key, sealed []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, sealed[crc32.Size:])
}
