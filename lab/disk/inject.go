//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/lab/internal/rig"
)

// injection says which system call fails.
type injection struct {
	call string
	nth  int
}

// underFault runs a scenario's action, in which one call fails.
func (t *trial) underFault(ctx context.Context, s scenario, inject injection) (*fault, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := t.target.Signal(syscall.SIGSTOP); err != nil {
		return nil, err
	}
	if err := t.awaitStopped(ctx); err != nil {
		return nil, err
	}
	acted := make(chan struct{})
	var acting errgroup.Group
	acting.Go(func() error {
		defer close(acted)
		return s.act(t, ctx)
	})
	made, err := t.inject(ctx, stepper{t.target, filepath.Join(t.cluster.Dir, "strace.log"), acted}, s, inject)
	err = errors.Join(err, t.target.Signal(syscall.SIGCONT))
	return made, errors.Join(err, acting.Wait())
}

// inject returns no fault if the action ends before it has made that many calls.
func (t *trial) inject(ctx context.Context, steps stepper, s scenario, inject injection) (*fault, error) {
	var paths []string
	if inject.call == "write" { // which also serves sockets and the log
		var err error
		if paths, err = t.writtenFiles(ctx, steps, s); err != nil {
			return nil, err
		}
	}
	if err := steps.pass(ctx, inject.call, paths, inject.nth-1); err != nil {
		return nil, err
	}
	return steps.fail(ctx, inject.call, paths)
}

// writtenFiles lets a snapshot begin, since the paths of its files hold the time.
func (t *trial) writtenFiles(ctx context.Context, steps stepper, s scenario) ([]string, error) {
	dir, names := t.target.DataDir, []string{"node-id", "serf/local.keyring", "serf/local.keyring.new", "serf/local.keyring.spare.new"}
	if s.writesSnapshot {
		if err := steps.pass(ctx, "mkdirat", nil, 1); err != nil {
			return nil, err
		}
		drafts, err := filepath.Glob(filepath.Join(dir, "raft", "snapshots", "*.tmp"))
		if err != nil || len(drafts) != 1 {
			return nil, errors.Join(fmt.Errorf("%d snapshots are being written, not one", len(drafts)), err)
		}
		dir, names = drafts[0], []string{"state.bin", "meta.json", "meta.sum"}
	}
	var paths []string
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths, nil
}

// launchStopped starts the target as a shell that stops itself, so that strace can attach before Muster's first call.
func (t *trial) launchStopped(ctx context.Context) error {
	if err := t.target.Kill(); err != nil {
		return err
	}
	binary, script := t.target.Binary, filepath.Join(t.cluster.Dir, "stopped")
	if err := os.WriteFile(script, []byte("#!/bin/sh\nkill -STOP $$\nexec \"$MUSTER_LAB_BINARY\" \"$@\"\n"), 0o700); err != nil {
		return err
	}
	t.target.Binary, t.target.Env = script, []string{"MUSTER_LAB_BINARY=" + binary}
	err := t.target.Launch()
	t.target.Binary, t.target.Env = binary, nil
	if err != nil {
		return err
	}
	return t.awaitStopped(ctx)
}

func (t *trial) awaitStopped(ctx context.Context) error {
	return rig.Await(ctx, "the process to stop", patience, func(context.Context) error {
		process, err := procfs.NewProc(t.target.PID())
		if err != nil {
			return err
		}
		stat, err := process.Stat()
		if err == nil && stat.State != "T" {
			return fmt.Errorf("it is in state %s", stat.State)
		}
		return err
	})
}
