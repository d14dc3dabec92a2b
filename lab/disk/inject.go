//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/lab/internal/rig"
)

// underFault runs a scenario's action while strace is attached to the target.
func (t *trial) underFault(ctx context.Context, s scenario, inject injection) (trace, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if inject.call == "write" && s.writesSnapshot {
		return t.underSnapshotFault(ctx, s, inject)
	}
	var paths []string
	if inject.call == "write" { // which also serves sockets and the log
		for _, name := range []string{"node-id", "serf/local.keyring", "serf/local.keyring.new", "serf/local.keyring.spare.new"} {
			paths = append(paths, filepath.Join(t.target.DataDir, name))
		}
	}
	tracer, err := t.attach(ctx, inject.options(paths))
	if err != nil {
		return trace{}, err
	}
	err = t.target.Signal(syscall.SIGCONT)
	if err == nil {
		err = s.act(t, ctx)
	}
	log, detachErr := tracer.detach()
	return parseTrace(log, inject.call), errors.Join(err, detachErr)
}

// underSnapshotFault is for the files of a snapshot, whose paths hold the time. One strace stops
// the node as it makes their directory, and a second, which is given the paths, takes over.
func (t *trial) underSnapshotFault(ctx context.Context, s scenario, inject injection) (trace, error) {
	stopper, err := t.attach(ctx, []string{"-e", "trace=mkdirat", "-e", "inject=mkdirat:signal=STOP"})
	if err != nil {
		return trace{}, err
	}
	var acting errgroup.Group
	acting.Go(func() error { return s.act(t, ctx) })
	tracer, err := t.takeOver(ctx, stopper, inject)
	err = errors.Join(err, t.target.Signal(syscall.SIGCONT))
	err = errors.Join(err, acting.Wait())
	if tracer == nil {
		return trace{}, err
	}
	log, detachErr := tracer.detach()
	return parseTrace(log, inject.call), errors.Join(err, detachErr)
}

func (t *trial) takeOver(ctx context.Context, stopper *tracer, inject injection) (*tracer, error) {
	err := rig.Await(ctx, "a snapshot to begin", patience, func(context.Context) error {
		log, err := stopper.log()
		if err == nil && !strings.Contains(log, "stopped by SIGSTOP") {
			return errors.New("the node has made no directory")
		}
		return err
	})
	_, detachErr := stopper.detach()
	drafts, globErr := filepath.Glob(filepath.Join(t.target.DataDir, "raft", "snapshots", "*.tmp"))
	if err := errors.Join(err, detachErr, globErr); err != nil {
		return nil, err
	}
	if len(drafts) != 1 {
		return nil, fmt.Errorf("%d snapshots are being written, not one", len(drafts))
	}
	var paths []string
	for _, name := range []string{"state.bin", "meta.json", "meta.sum"} {
		paths = append(paths, filepath.Join(drafts[0], name))
	}
	return t.attach(ctx, inject.options(paths))
}

func (t *trial) attach(ctx context.Context, options []string) (*tracer, error) {
	return attach(ctx, t.target.PID(), filepath.Join(t.cluster.Dir, "strace.log"), options)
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
	return rig.Await(ctx, "the shell to stop", patience, func(context.Context) error {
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
