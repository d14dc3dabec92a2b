package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/api"
)

// A restore is given a minute, and a second for each MiB, to reach the disks of a majority.
const restorePatience, restoreBytesPerSecond = time.Minute, 1 << 20

// restoreFunc is Raft's Restore.
type restoreFunc func(meta *raft.SnapshotMeta, snapshot io.Reader, timeout time.Duration) error

// Restore replaces the state machine on every server with the snapshot that write gives, which it calls twice.
// Its error is an api.ErrNotRestored unless Raft may have used the snapshot.
func (n *Node) Restore(ctx context.Context, index uint64, write func(io.Writer) error) error {
	return replaceState(ctx, n.raft.Restore, index, write)
}

type byteCount int64

func (c *byteCount) Write(data []byte) (int, error) {
	*c += byteCount(len(data))
	return len(data), nil
}

// replaceState encodes the snapshot as Raft reads it, so that it is never whole in memory.
func replaceState(ctx context.Context, restore restoreFunc, index uint64, write func(io.Writer) error) error {
	var size byteCount
	err := write(&size)
	if err != nil {
		return notRestored(err)
	}
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: index, Size: int64(size)}
	patience := restorePatience + time.Duration(size/restoreBytesPerSecond)*time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no majority of the servers stored it within %v", patience))
	defer cancel()

	from, to := io.Pipe()
	var encoding sync.WaitGroup
	var encodeErr error
	encoding.Go(func() {
		encodeErr = write(to)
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
