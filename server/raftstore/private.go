package raftstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
)

// Snapshots keeps its files from other users, since they hold tokens. Raft alone leaves their mode to the umask.
type Snapshots struct {
	*raft.FileSnapshotStore
	dir string
}

// Create narrows the modes of a new snapshot's files while they are still empty.
func (s *Snapshots) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, transport raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.FileSnapshotStore.Create(version, index, term, members, membersIndex, transport)
	if err != nil {
		return nil, err
	}
	err = errors.Join(os.Chmod(s.dir, 0o700), filepath.WalkDir(filepath.Join(s.dir, sink.ID()+".tmp"), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.Chmod(path, 0o700)
		default:
			return os.Chmod(path, 0o600)
		}
	}))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make the snapshot private: %w", err), sink.Cancel())
	}
	return sink, nil
}
