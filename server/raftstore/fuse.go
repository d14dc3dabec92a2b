package raftstore

import (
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

// Fuse is a Disk that blows when a term cannot be saved, where Raft would panic. Raft is told that the term was saved,
// but from then on can store no vote and no entry, and so promises nothing that a restart would forget.
type Fuse struct {
	Disk
	// Blown is called once, and must have the server stopped.
	Blown func(error)

	cause atomic.Pointer[error]
}

func (f *Fuse) write(do func() error) error {
	if cause := f.cause.Load(); cause != nil {
		return *cause
	}
	return do()
}

// SetUint64 never fails for the term.
func (f *Fuse) SetUint64(key []byte, value uint64) error {
	err := f.write(func() error { return f.Disk.SetUint64(key, value) })
	if err == nil || string(key) != termKey {
		return err
	}
	cause := fmt.Errorf("cannot save Raft's term; free some space or mend the disk, and start this server again: %w", err)
	if f.cause.CompareAndSwap(nil, &cause) {
		f.Blown(cause)
	}
	return nil
}

// Set fails once the Fuse has blown.
func (f *Fuse) Set(key, value []byte) error {
	return f.write(func() error { return f.Disk.Set(key, value) })
}

// StoreLog is like StoreLogs.
func (f *Fuse) StoreLog(entry *raft.Log) error { return f.StoreLogs([]*raft.Log{entry}) }

// StoreLogs fails once the Fuse has blown.
func (f *Fuse) StoreLogs(entries []*raft.Log) error {
	return f.write(func() error { return f.Disk.StoreLogs(entries) })
}

// DeleteRange fails once the Fuse has blown.
func (f *Fuse) DeleteRange(first, last uint64) error {
	return f.write(func() error { return f.Disk.DeleteRange(first, last) })
}
