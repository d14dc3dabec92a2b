package consensus

import (
	"io"

	"github.com/hashicorp/raft"
)

const (
	maxTrailingBytes = 64 << 20
	// A byte of log takes twice as long to apply as one of a snapshot. So that it adds little to a start,
	// the log may grow to a quarter of the last snapshot, within these bounds.
	minLogBytes, maxLogBytes = 4 << 20, 128 << 20
	// entryBytes is added for each entry, since even an empty one takes as long to apply as that many bytes.
	entryBytes = 512
)

// Compact bounds the bytes in the log, where Raft only counts entries. Call it every few seconds, from one goroutine.
func (n *Node) Compact() {
	if err := n.store.TrimLog(maxTrailingBytes); err != nil {
		n.logger.Error("cannot trim Raft's log", "error", err)
	}
	if err := n.snapshotIfDue(); err != nil {
		n.logger.Error("cannot take a snapshot", "error", err)
	}
}

// SnapshotBytes is the size of the last snapshot, or 0.
func (n *Node) SnapshotBytes() (int64, error) {
	last, err := n.store.Snapshots.List()
	if len(last) == 0 {
		return 0, err
	}
	return last[0].Size, nil
}

func (n *Node) snapshotIfDue() error {
	logged := n.backlog.due()
	if logged < minLogBytes {
		return nil
	}
	saved, err := n.SnapshotBytes()
	if err != nil || logged < min(saved/4, maxLogBytes) {
		return err
	}
	return n.raft.Snapshot().Error()
}

// countingFSM keeps the backlog for a state machine.
type countingFSM struct {
	raft.BatchingFSM
	backlog *backlog
}

func (f countingFSM) ApplyBatch(entries []*raft.Log) []any {
	for _, entry := range entries {
		f.backlog.add(entryBytes + len(entry.Data))
	}
	return f.BatchingFSM.ApplyBatch(entries)
}

func (f countingFSM) Snapshot() (raft.FSMSnapshot, error) {
	inner, err := f.BatchingFSM.Snapshot()
	if err != nil {
		return nil, err
	}
	return &countedSnapshot{inner: inner, backlog: f.backlog, position: f.backlog.position()}, nil
}

func (f countingFSM) Restore(from io.ReadCloser) error {
	if err := f.BatchingFSM.Restore(from); err != nil {
		return err
	}
	f.backlog.saved(f.backlog.position())
	return nil
}

type countedSnapshot struct {
	inner     raft.FSMSnapshot
	backlog   *backlog
	position  int64
	persisted bool
}

func (s *countedSnapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.inner.Persist(sink); err != nil {
		return err
	}
	s.persisted = true
	s.backlog.saved(s.position)
	return nil
}

// Release is the only call that follows a snapshot whose files Raft could not create.
func (s *countedSnapshot) Release() {
	s.inner.Release()
	if !s.persisted {
		s.backlog.failed()
	}
}
