package raftstore_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/server/raftstore"
)

// unflushed makes each change, and then fails as many as it is told to, like bbolt when its last flush fails.
type unflushed struct {
	*raft.InmemStore
	failures int
}

func (d *unflushed) fail(err error) error {
	if d.failures == 0 {
		return err
	}
	d.failures--
	return syscall.EIO
}

func (d *unflushed) StoreLogs(entries []*raft.Log) error {
	return d.fail(d.InmemStore.StoreLogs(entries))
}

func (d *unflushed) DeleteRange(first, last uint64) error {
	return d.fail(d.InmemStore.DeleteRange(first, last))
}

func entriesFrom(first, last uint64) (entries []*raft.Log) {
	for index := first; index <= last; index++ {
		entries = append(entries, &raft.Log{Index: index, Term: 2, Type: raft.LogNoop, Data: make([]byte, 1000)})
	}
	return entries
}

func TestFailedWriteToTheLogIsTakenBackOrHalts(t *testing.T) {
	appending := func(f *raftstore.FailStopStore) error { return f.StoreLogs(entriesFrom(6, 8)) }
	truncating := func(f *raftstore.FailStopStore) error { return f.DeleteRange(4, 5) }
	for name, test := range map[string]struct {
		before, write func(*raftstore.FailStopStore) error
		failures      int
		halts         bool
	}{
		"an append":              {nil, appending, 1, false},
		"an append and its undo": {nil, appending, 2, true},
		"a trim":                 {nil, func(f *raftstore.FailStopStore) error { return f.DeleteRange(1, 2) }, 1, false},
		"a truncation":           {nil, truncating, 1, true},
		"what follows one":       {truncating, func(f *raftstore.FailStopStore) error { return f.StoreLogs(entriesFrom(4, 4)) }, 1, true},
	} {
		disk, halted := &unflushed{InmemStore: raft.NewInmemStore()}, false
		failStop := &raftstore.FailStopStore{Disk: disk, OnFatal: func(error) { halted = true }}
		must(t, failStop.StoreLogs(entriesFrom(1, 5)))
		if test.before != nil {
			must(t, test.before(failStop))
		}
		disk.failures = test.failures
		if err := test.write(failStop); !errors.Is(err, syscall.EIO) || halted != test.halts {
			t.Errorf("%s gave %v, and halted is %v", name, err, halted)
		}
		last, err := failStop.LastIndex()
		must(t, err)
		if next := failStop.StoreLogs(entriesFrom(6, 6)); test.halts != (next != nil) || !test.halts && last != 5 {
			t.Errorf("after %s the log ends at %d, and the next write gave %v", name, last, next)
		}
	}
}

func TestFailedTrimIsTriedAgain(t *testing.T) {
	changed(t, func(s *raftstore.Store) error {
		must(t, s.StoreLogs(entriesFrom(31, 50)))
		snapshot(t, s, 40, emptyCatalog)
		must(t, s.BoltStore.StoreLogs(entriesFrom(39, 39))) // with no checksum, so that it cannot be read
		if err := s.TrimLog(3500); err == nil {
			t.Error("the trim did not fail")
		}
		must(t, errors.Join(s.StoreLogs(entriesFrom(39, 39)), s.TrimLog(3500)))
		first, err := s.FirstIndex()
		if first != 38 {
			t.Errorf("the log starts at %d, want 38", first)
		}
		return err
	})
}

func TestOnlyABootstrapThatStoppedAfterItsTermIsUndone(t *testing.T) {
	for term, wantKnown := range map[uint64]bool{1: false, 2: true} {
		dir := t.TempDir()
		store, err := raftstore.Open(dir, hclog.NewNullLogger())
		must(t, err)
		must(t, errors.Join(store.SetUint64([]byte("CurrentTerm"), term), store.Close()))
		store, err = raftstore.Open(dir, hclog.NewNullLogger())
		must(t, err)
		known, err := raft.HasExistingState(store, store, store.Snapshots)
		must(t, errors.Join(err, store.Close()))
		if known != wantKnown {
			t.Errorf("with only term %d, Raft's finding a state is %v", term, known)
		}
	}
}

func TestTwoSnapshotsAreKept(t *testing.T) {
	dir := t.TempDir()
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	for _, index := range []uint64{8, 9, 10} {
		snapshot(t, store, index, emptyCatalog)
	}
	must(t, store.Close())
	find(t, dir, "snapshots/*-9-*")
	find(t, dir, "snapshots/*-10-*")
	if left, err := os.ReadDir(filepath.Join(dir, "snapshots")); err != nil || len(left) != 2 {
		t.Errorf("left %v (%v)", left, err)
	}
}

func TestRestoreIsUndoneOnlyIfNothingElseIsLost(t *testing.T) {
	const restoredAt = 1000
	for name, test := range map[string]struct {
		trimmedTo, wantSnapshot, wantLast uint64
	}{
		"the log reaches the older snapshot": {fixtureSnapshot, fixtureSnapshot, fixtureSnapshot + 1},
		"it has been trimmed since":          {restoredAt, restoredAt, restoredAt + 1},
	} {
		dir := changed(t, func(s *raftstore.Store) error {
			snapshot(t, s, restoredAt, emptyCatalog)
			must(t, errors.Join(s.StoreLogs(entriesFrom(restoredAt+1, restoredAt+1)), s.DeleteRange(0, test.trimmedTo)))
			if err := s.UndoRestore(restoredAt); (err == nil) != (test.wantSnapshot < restoredAt) {
				t.Errorf("%s: got %v", name, err)
			}
			return nil
		})
		got, err := read(t, dir)
		must(t, err)
		if last := got.Entries[len(got.Entries)-1].Index; got.Meta.Index != test.wantSnapshot || last != test.wantLast {
			t.Errorf("%s: the snapshot is at %d and the log ends at %d", name, got.Meta.Index, last)
		}
	}
}
