package raftstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/durable"
)

// sink is a snapshot that is being written. Unlike Raft's own, it leaves nothing behind when it fails.
type sink struct {
	raft.SnapshotSink
	snapshots *Snapshots
	closed    bool
}

func (s *sink) path() string { return filepath.Join(s.snapshots.dir, s.ID()) }

// Cancel removes the draft also when it cannot be written, which is when the room is most needed.
func (s *sink) Cancel() error {
	return errors.Join(s.SnapshotSink.Cancel(), os.RemoveAll(s.path()+draftSuffix))
}

func (s *sink) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	if err := s.SnapshotSink.Close(); err != nil {
		return errors.Join(err, s.withdraw(), os.RemoveAll(s.path()+draftSuffix))
	}
	if err := s.snapshots.removeOld(); err != nil {
		s.snapshots.logger.Error("cannot delete an old snapshot; the next snapshot or start tries again", "error", err)
	}
	return nil
}

// withdraw takes back a snapshot that failed after it got its name. Raft goes on as if there were none.
// If it was a restore, the next start would load it in place of entries that have been committed since.
func (s *sink) withdraw() error {
	err := os.Rename(s.path(), s.path()+draftSuffix)
	if errors.Is(err, fs.ErrNotExist) { // it is still a draft
		return nil
	} else if err != nil {
		return errors.Join(err, os.RemoveAll(s.path()))
	}
	return durable.SyncDir(s.snapshots.dir)
}
