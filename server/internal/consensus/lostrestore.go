package consensus

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"
)

// Raft's Restore replaces the leader's catalog before any follower has it, so a restore can be lost:
//
//  1. The leader restores a backup as a snapshot at index 16, and loses the leadership.
//  2. The others elect one of themselves, whose entry 16 is its own.
//  3. The first server takes it that it has applied 16, and applies 17 to a catalog that no other server has.
//
// No other snapshot can disagree with a later leader, since the rest hold only what was committed.
var errLostRestore = errors.New("this server holds a restored catalog that the cluster has gone on without")

// lostRestore returns the index of this server's snapshot if a leader's call contradicts it, or else 0.
func (t *transport) lostRestore(call raft.RPC) uint64 {
	var leaderTerm uint64
	var entries []*raft.Log
	switch request := call.Command.(type) {
	case *raft.AppendEntriesRequest:
		leaderTerm, entries = request.Term, request.Entries
	case *raft.InstallSnapshotRequest:
		leaderTerm, entries = request.Term, []*raft.Log{{Index: request.LastLogIndex, Term: request.LastLogTerm}}
	}
	r := t.raft.Load()
	if r == nil || len(entries) == 0 || entries[0].Index > r.LastIndex() {
		return 0 // as nearly always, which spares the disk
	}
	list, err := t.snapshots.List()
	if err != nil {
		t.logger.Error("cannot read the newest snapshot", "error", err)
	}
	if len(list) == 0 || leaderTerm < r.CurrentTerm() || !contradicts(entries, list[0]) {
		return 0
	}
	return list[0].Index
}

// contradicts relies on terms never falling along a log.
func contradicts(entries []*raft.Log, snapshot *raft.SnapshotMeta) bool {
	return slices.ContainsFunc(entries, func(entry *raft.Log) bool {
		return entry.Index <= snapshot.Index && entry.Term > snapshot.Term
	})
}

// undoRestore halts the server, because a running Raft cannot go back to an earlier index.
func (n *Node) undoRestore(index uint64) {
	if err := n.store.UndoRestore(index); err != nil {
		n.options.OnFatal(fmt.Errorf("%w, and cannot undo that: %w; move %s away and start it again, and it copies the catalog from the others",
			errLostRestore, err, n.options.Dir))
		return
	}
	n.options.OnFatal(fmt.Errorf("%w; that is now undone, so start this server again, and repeat the restore if it is wanted", errLostRestore))
}

// admit refuses every call from the first that shows a restore to be lost. Only passCalls uses it.
func (t *transport) admit(call raft.RPC) bool {
	if !t.diverged {
		index := t.lostRestore(call)
		if index == 0 {
			return true
		}
		t.diverged = true
		t.undoRestore(index)
	}
	call.Respond(nil, errLostRestore)
	return false
}
