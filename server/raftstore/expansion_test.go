package raftstore

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
)

func TestOnlyWhatAPackerWroteMayExpandToAnySize(t *testing.T) {
	const size = 4 << 20
	bound := expansion{allowance: 64 << 10, ratio: archiveExpansion.ratio}
	unpack := func(packedWithin expansion) (int64, error) {
		var packed bytes.Buffer
		packer := newPacker(&packed, packedWithin)
		_, err := io.Copy(packer, io.LimitReader(bytes.NewReader(make([]byte, size)), size))
		if err := errors.Join(err, packer.Close()); err != nil {
			t.Fatal(err)
		}
		unpacker, err := newUnpacker(&packed, bound)
		if err != nil {
			t.Fatal(err)
		}
		return io.Copy(io.Discard, unpacker)
	}
	if n, err := unpack(bound); n != size || err != nil {
		t.Errorf("a packer's own zeros gave %d bytes: %v", n, err)
	}
	if n, err := unpack(expansion{allowance: math.MaxInt64}); n > size/2 || err == nil || !strings.Contains(err.Error(), "more than Muster packs") {
		t.Errorf("zeros in plain gzip gave %d bytes: %v", n, err)
	}
}
