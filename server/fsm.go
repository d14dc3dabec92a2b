package server

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/seal"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/feed"
	"github.com/muster-registry/muster/server/raftstore"
)

// fsm applies Raft's entries to the catalog, and tells the leases, the feeds and the links.
type fsm struct {
	hub      *feed.Hub
	leases   *leases
	bulletin *bulletin

	applied wake.All
	backlog backlog
	cause   atomic.Pointer[error]
	halted  chan error
}

var _ raft.BatchingFSM = (*fsm)(nil)

func newFSM(leases *leases, bulletin *bulletin) *fsm {
	return &fsm{hub: leases.hub, leases: leases, bulletin: bulletin, halted: make(chan error, 1)}
}

// halt stops the catalog where it is. Skipping an entry would make this server's differ from the others' for ever.
func (f *fsm) halt(cause error) {
	if f.cause.CompareAndSwap(nil, &cause) {
		f.halted <- cause
	}
}

// haltAt halts at data that cannot be read.
func (f *fsm) haltAt(step string, cause error) {
	if errors.Is(cause, seal.ErrNewer) {
		cause = fmt.Errorf("%w; upgrade this server", cause)
	}
	f.halt(fmt.Errorf("cannot %s: %w", step, cause))
}

func (f *fsm) failure() error {
	if cause := f.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (f *fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch gives each entry an error or nil as its result.
func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	old := f.hub.State()
	txn, results := old.Begin(), make([]any, len(entries))
	for i, entry := range entries {
		if err := f.apply(txn, entry); err != nil {
			results[i] = err
		}
	}
	state, changes := txn.Commit()

	f.leases.publish(state, changes)
	f.applied.Wake()
	for _, change := range changes.Holders {
		f.bulletin.tell(change.Holder)
	}
	for _, holder := range changes.Disturbed {
		f.bulletin.tell(holder)
	}
	if state.ACLIndex != old.ACLIndex || state.Epoch != old.Epoch {
		f.bulletin.outdated.Wake()
	}
	return results
}

func (f *fsm) apply(txn *catalog.Txn, entry *raft.Log) error {
	if err := f.failure(); err != nil {
		return err
	}
	if entry.Type != raft.LogCommand {
		txn.Skip(entry.Index)
		return nil
	}
	f.backlog.add(len(entry.Data))
	command := &pb.Command{}
	if err := raftstore.Format.Open(nil, entry.Data, command); err != nil {
		f.haltAt(fmt.Sprint("apply Raft entry ", entry.Index), err)
		return err
	}
	err := txn.Apply(entry.Index, command)
	if errors.Is(err, catalog.ErrUnknownCommand) {
		f.haltAt(fmt.Sprint("apply Raft entry ", entry.Index), fmt.Errorf("%w (%w)", seal.ErrNewer, err))
	}
	return err
}

// Snapshot costs nothing: a State never changes, so it is written out while later entries apply.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	return &snapshot{state: f.hub.State(), backlog: &f.backlog, position: f.backlog.position()}, f.failure()
}

func (f *fsm) Restore(from io.ReadCloser) error {
	state, err := raftstore.ReadSnapshot(from)
	if err != nil {
		f.haltAt("load Raft's snapshot", err)
		return err
	}
	f.backlog.saved(f.backlog.position())
	f.leases.replace(state)
	f.applied.Wake()
	f.bulletin.outdated.Wake()
	f.bulletin.changed.Wake()
	return nil
}

type snapshot struct {
	state     *catalog.State
	backlog   *backlog
	position  int64
	persisted bool
}

func (s *snapshot) Persist(sink raft.SnapshotSink) error {
	if err := raftstore.WriteSnapshot(sink, s.state); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	if err := sink.Close(); err != nil {
		return err
	}
	s.persisted = true
	s.backlog.saved(s.position)
	return nil
}

// Release is the only call that follows a snapshot whose files Raft could not create.
func (s *snapshot) Release() {
	if !s.persisted {
		s.backlog.failed()
	}
}
