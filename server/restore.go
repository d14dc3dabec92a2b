package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/server/raftstore"
)

// A restore is given a minute, and a second for each MiB, to reach the disks of a majority.
const restorePatience, restoreBytesPerSecond = time.Minute, 1 << 20

// restoreFunc is Raft's Restore.
type restoreFunc func(meta *raft.SnapshotMeta, snapshot io.Reader, timeout time.Duration) error

// replaceCatalog encodes state as Raft reads it. Its error is an api.ErrNotRestored unless Raft may have used the state.
func replaceCatalog(ctx context.Context, restore restoreFunc, state *catalog.State) error {
	size, err := raftstore.SnapshotBytes(state)
	if err != nil {
		return notRestored(err)
	}
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: state.Index, Size: size}
	patience := restorePatience + time.Duration(size/restoreBytesPerSecond)*time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no majority of the servers stored it within %v", patience))
	defer cancel()

	from, to := io.Pipe()
	var encoding sync.WaitGroup
	var encodeErr error
	encoding.Go(func() {
		encodeErr = raftstore.WriteSnapshot(to, state)
		to.CloseWithError(encodeErr)
	})
	// Raft cannot be interrupted, so this goroutine ends when Raft answers, at the latest as it shuts down.
	// It gets no timeout: one would run on while the state is replaced, and then fail a slow restore that has worked.
	answer := make(chan error, 1)
	go func() { answer <- restore(meta, from, 0) }()
	select {
	case err = <-answer:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	from.CloseWithError(errors.New("the restore was given up"))
	encoding.Wait()

	switch {
	case err == nil:
		return nil
	case encodeErr != nil:
		return notRestored(err) // Raft has not read it all, and now never will
	default:
		return unsure("Raft had the whole snapshot", err)
	}
}

func notRestored(cause error) error { return fmt.Errorf("%w: %w", api.ErrNotRestored, cause) }

// unsure drops the kind of its cause. An agent would take some kinds to mean that nothing was changed.
func unsure(progress string, cause error) error {
	return fmt.Errorf("%s, but then: %s", progress, cause.Error())
}
