package raftstore

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// termKey is Raft's own name for its current term.
const termKey = "CurrentTerm"

// Disk is what Raft writes its log, term and vote to.
type Disk interface {
	raft.LogStore
	raft.StableStore
}

// FailStopStore is a Disk that keeps what Raft believes of it true when a write fails. Where it cannot, it stops:
// from then on Raft can store no vote and no entry, and so promises nothing that a restart would forget.
type FailStopStore struct {
	Disk
	// OnFatal is called once, and must have the server stopped.
	OnFatal func(error)

	cause atomic.Pointer[error]
	// truncated is set from the deletion of the log's end until entries have taken its place.
	// Raft moves its own last index only then, and would otherwise look for the deleted entries for ever.
	truncated atomic.Bool
}

func (f *FailStopStore) stop(step string, err error) {
	cause := fmt.Errorf("cannot %s; free some space or mend the disk, and start this server again: %w", step, err)
	if f.cause.CompareAndSwap(nil, &cause) {
		f.OnFatal(cause)
	}
}

func (f *FailStopStore) write(do func() error) error {
	if cause := f.cause.Load(); cause != nil {
		return *cause
	}
	return do()
}

// SetUint64 never fails for the term, where Raft would panic.
func (f *FailStopStore) SetUint64(key []byte, value uint64) error {
	err := f.write(func() error { return f.Disk.SetUint64(key, value) })
	if err == nil || string(key) != termKey {
		return err
	}
	f.stop("save Raft's term", err)
	return nil
}

// Set fails once the FailStopStore has stopped.
func (f *FailStopStore) Set(key, value []byte) error {
	return f.write(func() error { return f.Disk.Set(key, value) })
}

// StoreLog is like StoreLogs.
func (f *FailStopStore) StoreLog(entry *raft.Log) error { return f.StoreLogs([]*raft.Log{entry}) }

// StoreLogs leaves none of the entries in the log if it fails.
func (f *FailStopStore) StoreLogs(entries []*raft.Log) error {
	return f.write(func() error {
		replacing := f.truncated.Swap(false)
		err := f.Disk.StoreLogs(entries)
		if err == nil || len(entries) == 0 {
			return err
		}
		if replacing {
			f.stop("replace the end of Raft's log", err)
		} else if undoErr := f.removeFrom(entries[0].Index); undoErr != nil {
			f.stop("take back a failed write to Raft's log", errors.Join(err, undoErr))
		}
		return err
	})
}

// removeFrom undoes a write that stands though its last flush failed. Raft would overwrite only some of
// those entries, and after a restart would take the rest for the end of its log.
func (f *FailStopStore) removeFrom(first uint64) error {
	last, err := f.LastIndex()
	if err != nil || last < first {
		return err
	}
	return f.Disk.DeleteRange(first, last)
}

// DeleteRange stops the FailStopStore if it fails at the end of the log, since the entries may be gone all the same.
func (f *FailStopStore) DeleteRange(first, last uint64) error {
	return f.write(func() error {
		end, err := f.LastIndex()
		if err != nil {
			return err
		}
		if last < end {
			return f.Disk.DeleteRange(first, last)
		}
		f.truncated.Store(true)
		if err := f.Disk.DeleteRange(first, last); err != nil {
			f.stop("replace the end of Raft's log", err)
			return err
		}
		return nil
	})
}
