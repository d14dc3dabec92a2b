package raftstore

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/seal"
)

// maxFrameBytes is well above the largest record, and keeps a damaged length from exhausting memory.
const maxFrameBytes = 64 << 20

// WriteSnapshot writes a catalog as a series of frames: each a varint length and a sealed record.
func WriteSnapshot(to io.Writer, state *catalog.State) error {
	w := bufio.NewWriter(to)
	err := state.Snapshot(func(record *pb.SnapshotRecord) error {
		frame, err := Format.Seal(nil, record)
		if err == nil {
			_, err = w.Write(append(binary.AppendUvarint(w.AvailableBuffer(), uint64(len(frame))), frame...))
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.Flush()
}

// ReadSnapshot is the inverse of WriteSnapshot.
func ReadSnapshot(from io.Reader) (*catalog.State, error) {
	r := bufio.NewReader(from)
	var frame []byte
	next := func() (*pb.SnapshotRecord, error) {
		size, err := binary.ReadUvarint(r)
		if err == nil && size > maxFrameBytes {
			err = fmt.Errorf("a frame claims to be %d bytes long", size)
		}
		if err == nil {
			frame = slices.Grow(frame[:0], int(size))[:size]
			_, err = io.ReadFull(r, frame)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", seal.ErrDamaged, err)
		}
		record := &pb.SnapshotRecord{}
		return record, Format.Open(nil, frame, record)
	}
	state, err := catalog.Restore(func(yield func(*pb.SnapshotRecord, error) bool) {
		for yield(next()) {
		}
	})
	if err != nil {
		return nil, fmt.Errorf("read a snapshot: %w", err)
	}
	return state, nil
}
