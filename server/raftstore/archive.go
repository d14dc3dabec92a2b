package raftstore

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/envelope"
)

// WriteArchive writes the file that an operator keeps: a snapshot in gzip, whose checksum covers the whole.
func WriteArchive(to io.Writer, state *catalog.State) error {
	packer := newPacker(to, archiveExpansion)
	if err := WriteSnapshot(packer, state); err != nil {
		return err
	}
	return packer.Close()
}

// ReadArchive is the inverse of WriteArchive. It succeeds only once from has ended.
func ReadArchive(from io.Reader) (*catalog.State, error) {
	return readArchive(from, (*frames).restore)
}

// readArchive has read take the frames up to the trailer, and checks what is around them.
func readArchive[T any](from io.Reader, read func(*frames) (T, error)) (T, error) {
	var none T
	unpacker, err := newUnpacker(from, archiveExpansion)
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return none, fmt.Errorf("%w, or not a snapshot: %w; use another backup", envelope.ErrDamaged, err)
	} else if err != nil {
		return none, err
	}
	unpacked := bufio.NewReaderSize(unpacker, 64<<10)
	content, err := read(&frames{from: unpacked})
	if err == nil {
		err = expectEnd(unpacked)
	}
	switch {
	case errors.Is(err, envelope.ErrDamaged):
		return none, fmt.Errorf("%w; use another backup (one that Consul saved cannot be read either)", err)
	case errors.Is(err, envelope.ErrNewer):
		return none, fmt.Errorf("%w; upgrade before you restore it", err)
	case err != nil:
		return none, err
	}
	return content, nil
}

// expectEnd is also what makes gzip compare its checksum.
func expectEnd(unpacked io.ByteReader) error {
	switch _, err := unpacked.ReadByte(); {
	case err == nil:
		return fmt.Errorf("%w: it goes on after its last record", envelope.ErrDamaged)
	case errors.Is(err, io.EOF):
		return nil
	default:
		return fmt.Errorf("%w: %w", envelope.ErrDamaged, err)
	}
}
