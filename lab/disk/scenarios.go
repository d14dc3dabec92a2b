//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

type step = func(*trial, context.Context) error

// scenario is something that makes a node use its disk.
type scenario struct {
	name            string
	servers, agents int
	hcl             []string
	prepare         []step
	// act runs under the fault. A write that is refused is no error of its.
	act            step
	calls          []string
	writesSnapshot bool
}

var (
	databaseCalls = []string{"pwrite64", "fdatasync", "ftruncate", "fsync"}
	keyringCalls  = []string{"write", "fsync", "renameat"}
	snapshotCalls = []string{"mkdirat", "write", "fsync", "renameat", "unlinkat", "pwrite64", "fdatasync"}
	startCalls    = slices.Concat(databaseCalls, []string{"mkdirat", "write", "renameat"})

	eagerSnapshots = []string{`raft_snapshot_interval = "100ms", raft_snapshot_threshold = 1, raft_trailing_logs = 1`}

	start, launchStopped         = (*trial).start, (*trial).launchStopped
	chooseLeader, chooseFollower = (*trial).chooseLeader, (*trial).chooseFollower
	snapshot, backUp             = (*trial).snapshot, (*trial).backUp
)

var scenarios = []scenario{
	{name: "agent-first-start", agents: 1, prepare: []step{launchStopped}, act: (*trial).awaitStart, calls: startCalls},
	{name: "agent-write", agents: 1, prepare: []step{start}, act: mayFail((*trial).write), calls: databaseCalls},
	{name: "agent-removal", agents: 1, prepare: []step{start}, act: mayFail((*trial).removeFirstService), calls: databaseCalls},
	{name: "agent-keyring", agents: 1, prepare: []step{start, (*trial).installKey}, act: mayFail((*trial).installKey), calls: keyringCalls},

	{name: "server-first-start", servers: 1, prepare: []step{launchStopped}, act: (*trial).awaitStart, calls: startCalls},
	{name: "server-restart", servers: 1, prepare: []step{start, launchStopped}, act: (*trial).awaitStart, calls: databaseCalls},
	{name: "server-write", servers: 1, prepare: []step{start}, act: mayFail((*trial).addNodes), calls: databaseCalls},
	{
		name: "server-snapshot", servers: 1, hcl: eagerSnapshots, prepare: []step{start, snapshot, snapshot},
		act: snapshot, calls: snapshotCalls, writesSnapshot: true,
	},
	{name: "server-restore", servers: 1, prepare: []step{start, backUp}, act: (*trial).restore, calls: snapshotCalls, writesSnapshot: true},

	{name: "leader-write", servers: 3, prepare: []step{start, chooseLeader}, act: mayFail((*trial).addNodes), calls: databaseCalls},
	{name: "follower-write", servers: 3, prepare: []step{start, chooseFollower}, act: mayFail((*trial).addNodes), calls: databaseCalls},
	{name: "leader-restore", servers: 3, prepare: []step{start, backUp, chooseLeader}, act: (*trial).restore, calls: snapshotCalls, writesSnapshot: true},
	{name: "follower-restore", servers: 3, prepare: []step{start, backUp, chooseFollower}, act: (*trial).restore, calls: snapshotCalls, writesSnapshot: true},
}

// mayFail allows a write to be refused, which the ledger has noted.
func mayFail(write step) step {
	return func(t *trial, ctx context.Context) error { return t.unlessRefused(write(t, ctx)) }
}

// unlessRefused keeps only the error of a node that runs and does not answer.
func (t *trial) unlessRefused(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s gave no answer: %w", t.target.Name, err)
	}
	return nil
}

func (t *trial) start(ctx context.Context) error {
	start := t.cluster.Start
	if !t.target.Server {
		start = t.target.Start // with no server, it is never listed
	}
	if err := start(ctx); err != nil {
		return err
	}
	return rig.Await(ctx, "writes to be taken", patience, t.write)
}

func (t *trial) chooseLeader(ctx context.Context) error { return t.choose(ctx, true) }

func (t *trial) chooseFollower(ctx context.Context) error { return t.choose(ctx, false) }

func (t *trial) choose(ctx context.Context, leading bool) error {
	leader, err := t.cluster.Leader(ctx)
	if err != nil {
		return err
	}
	// The services so far are in the agent.db of the first target.
	for name := range t.ledger.promises {
		if isService(name) {
			delete(t.ledger.promises, name)
		}
	}
	servers := t.cluster.Servers()
	t.target = servers[slices.IndexFunc(servers, func(n *rig.Node) bool { return (n == leader) == leading })]
	return t.addService(ctx, t.newName("service"))
}

// awaitStart waits until the target has exited, or serves. A server must also have been elected.
func (t *trial) awaitStart(ctx context.Context) error {
	return rig.Await(ctx, t.target.Name+" to serve or exit", patience, func(ctx context.Context) error {
		if !t.target.Running() {
			return nil
		}
		_, err := t.shown(ctx, api.Query{})
		return err
	})
}

// snapshot makes a write, and waits until a snapshot covers all of the log. One that fails must be tried again.
func (t *trial) snapshot(ctx context.Context) error {
	if err := t.unlessRefused(t.addNode(ctx, t.newName("external"))); err != nil {
		return err
	}
	return rig.Await(ctx, "a snapshot", patience, func(ctx context.Context) error {
		if !t.target.Running() {
			return nil
		}
		self, err := t.target.Client.Agent().Self(ctx)
		if stats := self.Stats["raft"]; err == nil && stats["last_snapshot_index"] != stats["last_log_index"] {
			return fmt.Errorf("the last one is at %s, and the log at %s", stats["last_snapshot_index"], stats["last_log_index"])
		}
		return err
	})
}

// backUp restores its backup twice, so that the next restore has an old snapshot to delete.
func (t *trial) backUp(ctx context.Context) (err error) {
	if t.backup, err = t.target.Client.Operator().SaveSnapshot(ctx, api.Query{}); err != nil {
		return err
	}
	for range 2 {
		err := rig.Await(ctx, "a restore", patience, func(ctx context.Context) error {
			return t.target.Client.Operator().RestoreSnapshot(ctx, bytes.NewReader(t.backup))
		})
		if err != nil {
			return err
		}
	}
	t.sinceBackup = t.newName("external")
	return rig.Await(ctx, "a write", patience, func(ctx context.Context) error { return t.addNode(ctx, t.sinceBackup) })
}

// restore takes the answer at its word, and waits until the target has caught up with it.
func (t *trial) restore(ctx context.Context) error {
	err := t.target.Client.Operator().RestoreSnapshot(ctx, bytes.NewReader(t.backup))
	if errors.Is(err, api.ErrNotRestored) {
		return nil
	}
	if err := t.ledger.note(t.sinceBackup, absent, err); err != nil {
		return t.unlessRefused(err)
	}
	return t.compare(ctx)
}
