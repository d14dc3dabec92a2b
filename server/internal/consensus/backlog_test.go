package consensus

import (
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

// unflushable is a snapshot that fails only at the very end.
type unflushable struct{ raft.DiscardSnapshotSink }

func (*unflushable) Close() error { return syscall.ENOSPC }

type batchingMock struct{ *raft.MockFSM }

func (batchingMock) ApplyBatch(entries []*raft.Log) []any { return make([]any, len(entries)) }

func (batchingMock) Snapshot() (raft.FSMSnapshot, error) { return emptySnapshot{}, nil }

type emptySnapshot struct{}

func (emptySnapshot) Persist(sink raft.SnapshotSink) error { return sink.Close() }
func (emptySnapshot) Release()                             {}

func withOneEntry() countingFSM {
	m := countingFSM{batchingMock{&raft.MockFSM{}}, &backlog{}}
	m.ApplyBatch([]*raft.Log{{Data: []byte("first")}})
	return m
}

func TestFailedSnapshotIsDueAgainAfterEverLongerPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := withOneEntry()
		logged := m.backlog.due()
		var pauses []time.Duration
		for try := range 7 {
			snapshot, err := m.Snapshot()
			if err != nil {
				t.Fatal(err)
			}
			// On the other tries, Raft cannot even create the files.
			if try%2 == 0 && snapshot.Persist(&unflushable{}) == nil {
				t.Fatal("the snapshot was said to be saved")
			}
			snapshot.Release()
			failed := time.Now()
			for m.backlog.due() != logged && time.Since(failed) < time.Hour {
				time.Sleep(time.Second)
			}
			pauses = append(pauses, time.Since(failed)/time.Second)
		}
		if want := []time.Duration{10, 20, 40, 80, 160, 300, 300}; !slices.Equal(pauses, want) {
			t.Errorf("it was due again after %d seconds, want %d", pauses, want)
		}
	})
}

func TestEntriesAppliedDuringASnapshotCountForTheNext(t *testing.T) {
	m := withOneEntry()
	before := m.backlog.due()
	snapshot, err := m.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	m.ApplyBatch([]*raft.Log{{Data: []byte("another")}})
	during := m.backlog.due() - before
	if err := snapshot.Persist(&raft.DiscardSnapshotSink{}); err != nil {
		t.Fatal(err)
	}
	snapshot.Release()
	if due := m.backlog.due(); due != during || due == 0 {
		t.Errorf("%d bytes are due, want %d", due, during)
	}
}
