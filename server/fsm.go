package server

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/feed"
	"github.com/muster-registry/muster/server/internal/kv"
	"github.com/muster-registry/muster/server/internal/links"
	"github.com/muster-registry/muster/server/internal/liveness"
	"github.com/muster-registry/muster/server/internal/sessions"
	"github.com/muster-registry/muster/server/raftstore"
)

// fsm applies Raft's entries to the catalog. It then tells the parts that follow it.
type fsm struct {
	catalog *catalog.Current
	leases  *liveness.Leases
	feeds   *feed.Hub
	links   *links.Hub
	timers  *sessions.Timers
	watches kv.Watches
	// statusChanged is ready when what every agent is told may have changed.
	statusChanged wake.One

	cause  atomic.Pointer[error]
	halted chan error
}

var _ raft.BatchingFSM = (*fsm)(nil)

// newFSM builds the parts that follow the catalog. queued counts the agents that have yet to be let in.
func newFSM(o Options, queued func() int) *fsm {
	f := &fsm{catalog: catalog.NewCurrent(), leases: liveness.New(o.Clock, o.Name), statusChanged: wake.NewOne(), halted: make(chan error, 1)}
	f.timers = sessions.NewTimers(o.Clock)
	f.feeds = feed.NewHub(o.Clock, f.leases)
	f.leases.Notify(f.feeds)
	f.links = links.NewHub(f.catalog, f.leases, o.Gossip, o.Clock, queued)
	return f
}

// halt stops the catalog where it is. Skipping an entry would make this server's differ from the others' for ever.
func (f *fsm) halt(cause error) {
	if f.cause.CompareAndSwap(nil, &cause) {
		f.halted <- cause
	}
}

// haltAt halts at data that cannot be read.
func (f *fsm) haltAt(step string, cause error) {
	if errors.Is(cause, envelope.ErrNewer) {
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

// ApplyBatch gives each entry an error, the outcomes of its transactions, or nil as its result.
func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	// Heartbeats and answers wait while the leases and the feeds go through one Txn's changes.
	const publishAt = 1024
	txn, results := f.catalog.State().Begin(), make([]any, len(entries))
	for i, entry := range entries {
		if txn.Size() >= publishAt {
			f.publish(txn)
			txn = f.catalog.State().Begin()
		}
		if err := f.apply(txn, entry); err != nil {
			results[i] = err
		} else if entry.Type == raft.LogCommand && txn.Outcomes() != nil {
			results[i] = txn.Outcomes()
		}
	}
	f.publish(txn)
	return results
}

func (f *fsm) publish(txn *catalog.Txn) {
	old := f.catalog.State()
	state, changes := txn.Commit()
	f.leases.Apply(state, changes)
	f.timers.Apply(state, changes)
	f.catalog.Set(state)
	f.watches.Publish(changes)
	for _, change := range changes.Agents {
		f.links.Notify(change.Agent)
	}
	for _, agent := range changes.Disturbed {
		f.links.Notify(agent)
	}
	if state.ACLIndex != old.ACLIndex || state.Epoch != old.Epoch || state.Level != old.Level {
		f.statusChanged.Wake()
	}
}

func (f *fsm) apply(txn *catalog.Txn, entry *raft.Log) error {
	if err := f.failure(); err != nil {
		return err
	}
	if entry.Type != raft.LogCommand {
		txn.Skip(entry.Index)
		return nil
	}
	command := &pb.Command{}
	if err := raftstore.Format.Open(nil, entry.Data, command); err != nil {
		f.haltAt(fmt.Sprint("apply Raft entry ", entry.Index), err)
		return err
	}
	err := txn.Apply(entry.Index, command)
	if errors.Is(err, catalog.ErrUnknownCommand) {
		f.haltAt(fmt.Sprint("apply Raft entry ", entry.Index), fmt.Errorf("%w (%w)", envelope.ErrNewer, err))
	}
	return err
}

// Snapshot costs nothing: a State never changes, so it is written out while later entries apply.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) { return snapshot{f.catalog.State()}, f.failure() }

func (f *fsm) Restore(from io.ReadCloser) error {
	state, err := raftstore.ReadSnapshot(from)
	if err != nil {
		f.haltAt("load Raft's snapshot", err)
		return err
	}
	f.leases.Restore(state)
	f.timers.Restore(state)
	f.catalog.Set(state)
	f.watches.FireAll()
	f.statusChanged.Wake()
	f.links.NotifyAll()
	return nil
}

type snapshot struct{ state *catalog.State }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := raftstore.WriteSnapshot(sink, s.state); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
