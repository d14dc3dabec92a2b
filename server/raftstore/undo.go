package raftstore

import (
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/durable"
)

// UndoRestore removes the snapshots from index on, and the entries behind them. It changes nothing
// unless an older snapshot and the log still hold all that came before. Raft must be started afresh afterwards.
func (s *Store) UndoRestore(index uint64) error {
	names, err := s.Snapshots.names()
	if err != nil {
		return err
	}
	var undone []string
	var covered uint64
	for _, name := range names {
		if name.index < index {
			covered = name.index
			break
		}
		undone = append(undone, name.id)
	}
	if s.GetLog(covered, &raft.Log{}) != nil && s.GetLog(covered+1, &raft.Log{}) != nil {
		return fmt.Errorf("the log no longer reaches back to entry %d", covered+1)
	}
	// The entries go first, since without the snapshots there would be a gap before them.
	if err := s.BoltStore.DeleteRange(index, math.MaxUint64); err != nil {
		return err
	}
	for _, id := range undone {
		path := filepath.Join(s.Snapshots.dir, id)
		if err := os.Rename(path, path+draftSuffix); err != nil { // the next start deletes it
			return err
		}
	}
	return durable.SyncDir(s.Snapshots.dir)
}
