package raftstore

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/pb"
)

// maxFrameBytes keeps a damaged length from exhausting memory. It is above the largest frame of
// the first release, which put 64 services in one whatever their size.
const maxFrameBytes = 320 << 20

// WriteSnapshot writes a catalog as a series of frames: each a varint length and a sealed record.
func WriteSnapshot(to io.Writer, state *catalog.State) error {
	w := bufio.NewWriterSize(to, 64<<10)
	var frame []byte
	err := state.Snapshot(func(record []byte) error {
		frame = binary.AppendUvarint(frame[:0], uint64(envelope.Overhead+len(record)))
		frame = Format.AppendSealed(frame, record)
		_, err := w.Write(frame)
		return err
	})
	if err != nil {
		return err
	}
	return w.Flush()
}

// ReadSnapshot is the inverse of WriteSnapshot.
func ReadSnapshot(from io.Reader) (*catalog.State, error) {
	return (&frames{from: bufio.NewReaderSize(from, 64<<10)}).restore()
}

type frames struct {
	from  *bufio.Reader
	frame bytes.Buffer // grows with what arrives, not with what a length claims
}

func (f *frames) restore() (*catalog.State, error) {
	state, err := catalog.Restore(func(yield func([]byte, error) bool) {
		for yield(f.nextEncoded()) {
		}
	})
	if err != nil {
		return nil, fmt.Errorf("read a snapshot: %w", err)
	}
	return state, nil
}

func (f *frames) next() (*pb.SnapshotRecord, error) {
	encoded, err := f.nextEncoded()
	if err != nil {
		return nil, err
	}
	record := &pb.SnapshotRecord{}
	return record, envelope.Decode(encoded, record)
}

// nextEncoded gives bytes that are good until the next call.
func (f *frames) nextEncoded() ([]byte, error) {
	size, err := binary.ReadUvarint(f.from)
	if err == nil && size > maxFrameBytes {
		err = fmt.Errorf("a frame claims to be %d bytes long", size)
	}
	f.frame.Reset()
	if err == nil {
		_, err = io.CopyN(&f.frame, f.from, int64(size))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", envelope.ErrDamaged, err)
	}
	if err := Format.Check(nil, f.frame.Bytes()); err != nil {
		return nil, err
	}
	return f.frame.Bytes()[envelope.Overhead:], nil
}
