package raftstore_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/formattest"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/raftstore"
)

var must = formattest.Must

// fixtureSnapshot is the index of the first fixture's snapshot. One entry follows it.
const fixtureSnapshot = 29

// changed returns a copy of the first fixture's Raft directory, after a change to the open store.
func changed(t *testing.T, change func(*raftstore.Store) error) (dir string) {
	dir = formattest.Copy(t, "testdata/v1/raft")
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	must(t, errors.Join(change(store), store.Close()))
	return dir
}

func unchanged(*raftstore.Store) error { return nil }

func find(t *testing.T, dir, pattern string) string {
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(paths) != 1 {
		t.Fatalf("%s matches %v (%v)", pattern, paths, err)
	}
	return paths[0]
}

func asText(value any, err error) (string, error) {
	text, encodeErr := json.Marshal(value)
	return string(text), errors.Join(err, encodeErr)
}

// refused requires Open to fail with an error of a kind that names a file, and to leave the log alone.
func refused(t *testing.T, dir string, kind error, mentions ...string) {
	t.Helper()
	path := filepath.Join(dir, "raft.db")
	content, err := os.ReadFile(path)
	must(t, err)
	_, err = raftstore.Open(dir, hclog.NewNullLogger())
	formattest.Refused(t, err, kind, path, content, mentions...)
}

func TestDamagedFileIsRefusedOrUnchanged(t *testing.T) {
	for _, file := range []string{"raft.db", "snapshots/*/state.bin", "snapshots/*/meta.json", "snapshots/*/meta.sum"} {
		t.Run(filepath.Base(file), func(t *testing.T) {
			dir := changed(t, unchanged)
			path := find(t, dir, file)
			formattest.Sweep(t, path, func() (string, error) {
				if _, err := read(t, dir); err != nil {
					return "", err
				}
				// Opening commits, and damage to the list of free pages shows only after that.
				again, err := read(t, dir)
				must(t, err)
				return asText(again, nil)
			}, filepath.Dir(path), "move "+dir+" away")
		})
	}
	t.Run("backup", func(t *testing.T) {
		path := filepath.Join(formattest.Copy(t, "testdata/v1"), "backup.snap")
		formattest.Sweep(t, path, func() (string, error) { return asText(readArchive(path)) }, "use another backup")
	})
}

// A snapshot that comes from a peer has only its frames' checksums.
func TestNoChangeToASnapshotGoesUnnoticed(t *testing.T) {
	whole, err := os.ReadFile(find(t, "testdata/v1/raft", "snapshots/*/state.bin"))
	must(t, err)
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, whole[:i]} {
			if _, err := raftstore.ReadSnapshot(bytes.NewReader(damaged)); !errors.Is(err, envelope.ErrDamaged) {
				t.Errorf("damage at byte %d gave %v", i, err)
			}
		}
	}
}

func TestWhatIsMissingIsRefused(t *testing.T) {
	t.Run("an entry", func(t *testing.T) {
		dir := changed(t, func(s *raftstore.Store) error {
			return s.StoreLog(&raft.Log{Index: fixtureSnapshot + 3, Type: raft.LogNoop})
		})
		refused(t, dir, envelope.ErrDamaged, "entry 31 ")
	})
	for _, file := range []string{"snapshots/*", "snapshots/*/state.bin", "snapshots/*/meta.json", "snapshots/*/meta.sum"} {
		t.Run(file, func(t *testing.T) {
			dir := changed(t, func(s *raftstore.Store) error { return s.DeleteRange(1, 10) })
			must(t, os.RemoveAll(find(t, dir, file)))
			refused(t, dir, envelope.ErrDamaged, dir)
		})
	}
	t.Run("the log", func(t *testing.T) {
		dir := changed(t, unchanged)
		must(t, os.Remove(filepath.Join(dir, "raft.db")))
		if _, err := raftstore.Open(dir, hclog.NewNullLogger()); !errors.Is(err, envelope.ErrDamaged) {
			t.Errorf("got %v", err)
		}
	})
}

func emptyCatalog(to io.Writer) error { return raftstore.WriteSnapshot(to, catalog.New()) }

// Restoring a backup leaves such a gap, as wide as the backup's index is high.
func TestGapBehindASnapshotIsSteppedOver(t *testing.T) {
	dir := changed(t, func(s *raftstore.Store) error {
		snapshot(t, s, 1<<50, emptyCatalog)
		return s.StoreLog(&raft.Log{Index: 1<<50 + 1, Type: raft.LogNoop})
	})
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	must(t, store.Close())
}

func TestNeitherOfTwoSnapshotsMayBeDamaged(t *testing.T) {
	for pattern, wayOut := range map[string]string{"2-29-*": "only move this one's directory away", "2-30-*": "copies the catalog"} {
		dir := changed(t, func(s *raftstore.Store) error {
			snapshot(t, s, fixtureSnapshot+1, emptyCatalog)
			return nil
		})
		path := find(t, dir, "snapshots/"+pattern+"/meta.json")
		must(t, os.WriteFile(path, nil, 0o600))
		refused(t, dir, envelope.ErrDamaged, path, wayOut)

		// The log still reaches back, so either snapshot will do.
		must(t, os.RemoveAll(filepath.Dir(path)))
		_, err := read(t, dir)
		must(t, err)
	}
}

func TestWhatACrashLeftOfASnapshotIsRemoved(t *testing.T) {
	dir := changed(t, func(s *raftstore.Store) error {
		snapshot(t, s, fixtureSnapshot+1, emptyCatalog)
		return nil
	})
	for _, name := range []string{"2-31-1.tmp", "2-9-1", "notes"} {
		must(t, os.Mkdir(filepath.Join(dir, "snapshots", name), 0o700))
	}
	_, err := read(t, dir)
	must(t, err)
	left, err := os.ReadDir(filepath.Join(dir, "snapshots"))
	if err != nil || len(left) != 3 || !strings.HasPrefix(left[0].Name(), "2-29-") || left[2].Name() != "notes" {
		t.Errorf("left %v (%v), want two snapshots and the notes", left, err)
	}
}

func TestSnapshotThatCannotBeFinishedLeavesNoDraft(t *testing.T) {
	dir := t.TempDir()
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	defer func() { must(t, store.Close()) }()
	_, transport := raft.NewInmemTransport("")
	sink, err := store.Snapshots.Create(raft.SnapshotVersionMax, 1, fixtureTerm, fixtureMembers, 1, transport)
	must(t, err)
	meta := find(t, dir, "snapshots/*/meta.json")
	must(t, errors.Join(os.Remove(meta), os.Mkdir(meta, 0o700))) // so that it cannot be written
	if err := sink.Close(); err == nil {
		t.Error("the snapshot was said to be saved")
	}
	if left, err := os.ReadDir(filepath.Join(dir, "snapshots")); err != nil || len(left) > 0 {
		t.Errorf("left %v (%v), want nothing", left, err)
	}
}

func TestLogBehindASnapshotIsBoundedInBytes(t *testing.T) {
	changed(t, func(s *raftstore.Store) error {
		for index := uint64(31); index <= 50; index++ {
			must(t, s.StoreLog(&raft.Log{Index: index, Data: make([]byte, 1000)}))
		}
		snapshot(t, s, 40, emptyCatalog)
		must(t, s.TrimLog(3500))
		first, firstErr := s.FirstIndex()
		last, lastErr := s.LastIndex()
		if first != 38 || last != 50 {
			t.Errorf("kept entries %d to %d, want 38 to 50", first, last)
		}
		return errors.Join(firstErr, lastErr)
	})
}

func sealed(t *testing.T, format envelope.Format, key string, m proto.Message) []byte {
	data, err := format.Seal([]byte(key), m)
	must(t, err)
	return data
}

// withUnknownField is a registration as a later release might make it.
func withUnknownField() *pb.Command {
	node := &pb.Node{Name: "new"}
	node.ProtoReflect().SetUnknown([]byte{15 << 3, 1})
	return &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{Node: node}}}
}

func TestNewerDataIsRefusedUntouched(t *testing.T) {
	next := raftstore.Format + 1
	header := sealed(t, next, "", &pb.SnapshotRecord{})
	newerSnapshot := func(to io.Writer) error {
		_, err := to.Write(append(binary.AppendUvarint(nil, uint64(len(header))), header...))
		return err
	}
	adding := func(kind raft.LogType, data []byte) func(*raftstore.Store) error {
		return func(s *raftstore.Store) error {
			return s.StoreLog(&raft.Log{Index: fixtureSnapshot + 2, Type: kind, Data: data})
		}
	}
	for name, change := range map[string]func(*raftstore.Store) error{
		"the log": func(s *raftstore.Store) error {
			return s.BoltStore.Set([]byte("MusterFormat"), sealed(t, next, "MusterFormat", &emptypb.Empty{}))
		},
		"an entry":         adding(raft.LogCommand, sealed(t, next, "", &pb.Command{})),
		"a field":          adding(raft.LogCommand, sealed(t, raftstore.Format, "", withUnknownField())),
		"a kind of Raft's": adding(raft.LogConfiguration+1, nil),
		"a snapshot": func(s *raftstore.Store) error { //nolint:unparam // the table sets its type
			snapshot(t, s, fixtureSnapshot+1, newerSnapshot)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := changed(t, change)
			refused(t, dir, envelope.ErrNewer, dir, "upgrade this server")
		})
	}
	t.Run("a backup", func(t *testing.T) {
		var archive bytes.Buffer
		packed := gzip.NewWriter(&archive)
		must(t, errors.Join(newerSnapshot(packed), packed.Close()))
		if _, err := raftstore.ReadArchive(&archive); !errors.Is(err, envelope.ErrNewer) {
			t.Errorf("got %v", err)
		}
	})
}

func TestDeleteRangeRemovesExactlyItsEntries(t *testing.T) {
	for _, c := range []struct{ from, to, first, last uint64 }{
		{1, 700, 701, 1000}, {0, 512, 513, 1000}, {1, 513, 514, 1000}, {300, 1000, 1, 299}, {1, 1000, 0, 0},
	} {
		store, err := raftstore.Open(t.TempDir(), hclog.NewNullLogger())
		must(t, err)
		entries := make([]*raft.Log, 1000)
		for i := range entries {
			entries[i] = &raft.Log{Index: uint64(i + 1), Term: 1, Type: raft.LogNoop}
		}
		must(t, errors.Join(store.StoreLogs(entries), store.DeleteRange(c.from, c.to)))
		first, firstErr := store.FirstIndex()
		last, lastErr := store.LastIndex()
		must(t, errors.Join(firstErr, lastErr, store.Close()))
		if first != c.first || last != c.last {
			t.Errorf("without %d to %d the log runs from %d to %d, want %d to %d", c.from, c.to, first, last, c.first, c.last)
		}
	}
}
