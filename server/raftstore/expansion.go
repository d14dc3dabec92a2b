package raftstore

import (
	"compress/gzip"
	"fmt"
	"io"
)

// expansion bounds what the start of an archive may unpack to, so that a small file cannot fill a server's memory.
type expansion struct{ allowance, ratio int64 }

// The allowance is all that the first release would restore, however well it was packed.
var archiveExpansion = expansion{allowance: 1 << 30, ratio: 256}

func (e expansion) allows(packed, unpacked int64) bool {
	return unpacked <= e.allowance+e.ratio*packed
}

// packer writes gzip that stays within an expansion, whatever it is given.
type packer struct {
	bound    expansion
	gzip     *gzip.Writer
	packed   *countingWriter
	unpacked int64
}

func newPacker(to io.Writer, bound expansion) *packer {
	packed := &countingWriter{to: to}
	return &packer{bound: bound, gzip: gzip.NewWriter(packed), packed: packed}
}

func (p *packer) Write(data []byte) (int, error) {
	p.unpacked += int64(len(data))
	// Each flush adds an empty block, which a reader passes before it comes to the data.
	for !p.bound.allows(p.packed.count, p.unpacked) {
		if err := p.gzip.Flush(); err != nil {
			return 0, err
		}
	}
	return p.gzip.Write(data)
}

func (p *packer) Close() error { return p.gzip.Close() }

// unpacker reads gzip, and fails where that exceeds an expansion.
type unpacker struct {
	bound    expansion
	gzip     *gzip.Reader
	packed   *countingReader
	unpacked int64
}

func newUnpacker(from io.Reader, bound expansion) (*unpacker, error) {
	packed := &countingReader{from: from}
	reader, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	return &unpacker{bound: bound, gzip: reader, packed: packed}, nil
}

func (u *unpacker) Read(into []byte) (int, error) {
	n, err := u.gzip.Read(into)
	u.unpacked += int64(n)
	if !u.bound.allows(u.packed.count, u.unpacked) {
		return 0, fmt.Errorf("its first %d bytes unpack to %d, which is more than Muster packs into them", u.packed.count, u.unpacked)
	}
	return n, err
}

type countingWriter struct {
	to    io.Writer
	count int64
}

func (w *countingWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data)
	w.count += int64(n)
	return n, err
}

type countingReader struct {
	from  io.Reader
	count int64
}

func (r *countingReader) Read(into []byte) (int, error) {
	n, err := r.from.Read(into)
	r.count += int64(n)
	return n, err
}
