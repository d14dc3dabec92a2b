//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/internal/rig"
)

// fault is a call that was made to fail.
type fault struct{ file, call string }

func (f fault) String() string { return f.file + " " + f.call }

// stepper lets a stopped node run from one system call to the next. strace could fail the nth call by
// itself, but it counts for each thread, and goroutines move between threads: it would miss half of the calls.
type stepper struct {
	node    *rig.Node
	logPath string
	over    <-chan struct{} // closed when no more calls are to be waited for
}

// pass lets some calls succeed. Given paths, only the calls on them count.
func (s stepper) pass(ctx context.Context, call string, paths []string, count int) error {
	if count == 0 {
		return nil
	}
	_, err := s.step(ctx, call, "", paths, count)
	return err
}

// fail has the next call fail. It returns nil if there is none.
func (s stepper) fail(ctx context.Context, call string, paths []string) (*fault, error) {
	log, err := s.step(ctx, call, ":error=EIO", paths, 1)
	if !strings.Contains(log, "(INJECTED)") {
		return nil, err
	}
	// Only the first part of a call that strace prints in two names the file. Every call here was made to fail.
	for line := range strings.Lines(log) {
		if strings.Contains(line, " "+call+"(") {
			return &fault{fileOf(line), call}, err
		}
	}
	return nil, errors.Join(fmt.Errorf("strace's log names no %s", call), err)
}

func fileOf(line string) string {
	for _, file := range []string{"agent.db", "raft.db", "snapshots", "serf", "node-id"} {
		if strings.Contains(line, "/"+file) {
			return file
		}
	}
	return "directories"
}

// step has strace stop the node after each call, and leaves it stopped after the last. It returns strace's log.
func (s stepper) step(ctx context.Context, call, tampering string, paths []string, count int) (string, error) {
	if s.ended() {
		return "", nil
	}
	options := []string{"-e", "trace=" + call, "-e", "inject=" + call + ":signal=STOP" + tampering}
	for _, path := range paths {
		options = append(options, "-P", path)
	}
	tracer, err := attach(ctx, s.node.PID(), s.logPath, options)
	if err != nil {
		return "", err
	}
	var log string
	for err == nil && !s.ended() && strings.Count(log, " "+call+"(") < count {
		log, err = s.runUntilStopped(ctx, tracer, len(log))
	}
	log, detachErr := tracer.detach()
	return log, errors.Join(err, detachErr)
}

// runUntilStopped looks at the log from an offset on.
func (s stepper) runUntilStopped(ctx context.Context, tracer *tracer, offset int) (string, error) {
	if err := s.node.Signal(syscall.SIGCONT); err != nil {
		return "", err
	}
	for wake.Wait(ctx, nil, time.Millisecond) {
		log, err := tracer.log()
		if err != nil {
			return "", err
		}
		_, sinceSignal, _ := strings.Cut(log[offset:], "--- SIGSTOP ")
		if s.ended() || strings.Contains(sinceSignal, "stopped by SIGSTOP") {
			return log, nil
		}
	}
	return "", ctx.Err()
}

func (s stepper) ended() bool {
	select {
	case <-s.over:
		return true
	default:
		return !s.node.Running()
	}
}
