package raftstore_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/formattest"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/raftstore"
)

func TestInspectionAgreesWithReadingTheWholeArchive(t *testing.T) {
	for _, set := range formattest.Sets(t) {
		archive, err := os.ReadFile(filepath.Join(set, "backup.snap"))
		must(t, err)
		state, err := raftstore.ReadArchive(bytes.NewReader(archive))
		must(t, err)
		want := raftstore.Summary{Index: state.Index, Size: int64(len(archive)), Counts: state.Counts()}
		if got, err := raftstore.InspectArchive(bytes.NewReader(archive)); got != want || err != nil {
			t.Errorf("%s: got %+v (%v), want %+v", set, got, err, want)
		}
		for cut := range archive {
			if _, err := raftstore.InspectArchive(bytes.NewReader(archive[:cut])); !errors.Is(err, envelope.ErrDamaged) {
				t.Errorf("%s, cut off at byte %d, gave %v", set, cut, err)
			}
		}
	}
}

func TestArchiveWithSoundChecksumsMayStillBeRefused(t *testing.T) {
	frame := func(record *pb.SnapshotRecord) []byte {
		data := sealed(t, raftstore.Format, "", record)
		return append(binary.AppendUvarint(nil, uint64(len(data))), data...)
	}
	header := frame(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Header{Header: &pb.SnapshotHeader{}}})
	items := frame(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Items{Items: &pb.SavedItems{}}})
	trailer := func(count uint64) []byte {
		return frame(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Trailer{Trailer: count}})
	}
	for name, frames := range map[string][][]byte{
		"sound":                {header, trailer(1)},
		"no header":            {trailer(0)},
		"two headers":          {header, header, trailer(2)},
		"items of no node":     {header, items, trailer(2)},
		"a record is missing":  {header, trailer(2)},
		"no trailer":           {header},
		"more after a trailer": {header, trailer(1), {0}},
		"a frame of a TiB":     {header, binary.AppendUvarint(nil, 1<<40)},
	} {
		var archive bytes.Buffer
		packer := gzip.NewWriter(&archive)
		_, err := packer.Write(slices.Concat(frames...))
		must(t, errors.Join(err, packer.Close()))
		_, readErr := raftstore.ReadArchive(bytes.NewReader(archive.Bytes()))
		_, inspectErr := raftstore.InspectArchive(&archive)
		if sound := name == "sound"; (readErr == nil) != sound || (inspectErr == nil) != sound {
			t.Errorf("%s: reading gave %v, and inspecting %v", name, readErr, inspectErr)
		}
	}
}
