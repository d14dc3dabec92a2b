package server

import (
	"io"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/catalog/pb"
)

// unflushable is a snapshot that fails only at the very end.
type unflushable struct{ sink }

func (unflushable) Close() error { return syscall.ENOSPC }

func TestFailedSnapshotIsDueAgainAfterEverLongerPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, shape{catalog: 50, node: 50, service: 50})
		logged := m.backlog.due()
		var pauses []time.Duration
		for try := range 7 {
			snapshot, err := m.Snapshot()
			if err != nil {
				t.Fatal(err)
			}
			// On the other tries, Raft cannot even create the files.
			if try%2 == 0 && snapshot.Persist(unflushable{sink{io.Discard}}) == nil {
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
	m := newMachine(t, shape{catalog: 50, node: 50, service: 50})
	before := m.backlog.due()
	snapshot, err := m.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	m.sync(0, m.check(0, pb.Status_CRITICAL))
	during := m.backlog.due() - before
	if err := snapshot.Persist(sink{io.Discard}); err != nil {
		t.Fatal(err)
	}
	snapshot.Release()
	if due := m.backlog.due(); due != during || due == 0 {
		t.Errorf("%d bytes are due, want %d", due, during)
	}
}
