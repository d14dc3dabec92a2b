//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// straceTimeout bounds the life of one strace.
const straceTimeout = 2 * time.Minute

// injection says which system call fails.
type injection struct {
	call string
	nth  int
}

// options are strace's. Given paths, it counts only the calls on them.
func (i injection) options(paths []string) []string {
	options := []string{"-e", "trace=" + i.call, "-e", fmt.Sprintf("inject=%s:error=EIO:when=%d", i.call, i.nth)}
	for _, path := range paths {
		options = append(options, "-P", path)
	}
	return options
}

// fault is a call that was made to fail.
type fault struct{ file, call string }

func (f fault) String() string { return f.file + " " + f.call }

// trace is what strace saw.
type trace struct {
	calls  int
	faults []fault
	first  int // the place of the first fault among the calls, or 0
}

func parseTrace(log, call string) trace {
	var seen trace
	for line := range strings.Lines(log) {
		if strings.Contains(line, " "+call+"(") {
			seen.calls++
		}
		if strings.Contains(line, "(INJECTED)") {
			seen.first = cmp.Or(seen.first, seen.calls)
			seen.faults = append(seen.faults, fault{fileOf(line), call})
		}
	}
	return seen
}

func fileOf(line string) string {
	for _, file := range []string{"agent.db", "raft.db", "snapshots", "serf", "node-id"} {
		if strings.Contains(line, "/"+file) {
			return file
		}
	}
	return "directories"
}

// tracer is a strace that is attached to a node.
type tracer struct {
	cmd     *exec.Cmd
	cancel  context.CancelFunc
	logPath string
}

// attach returns once strace follows every thread of a process.
func attach(ctx context.Context, pid int, logPath string, options []string) (*tracer, error) {
	ctx, cancel := context.WithTimeout(ctx, straceTimeout)
	// The status filter keeps each call on one line, and -s 0 keeps what is written out of the log.
	cmd := exec.CommandContext(ctx, "strace", "-f", "-y", "-s", "0", "-e", "status=successful,failed", "-o", logPath, "-p", strconv.Itoa(pid))
	cmd.Args = append(cmd.Args, options...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	messages, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		cancel()
		return nil, fmt.Errorf("start strace: %w", err)
	}
	var said []string
	for lines := bufio.NewScanner(messages); lines.Scan(); {
		if strings.Contains(lines.Text(), " attached") {
			return &tracer{cmd, cancel, logPath}, nil
		}
		said = append(said, lines.Text())
	}
	defer cancel()
	return nil, errors.Join(fmt.Errorf("strace cannot attach, which takes root or kernel.yama.ptrace_scope=0: %s", strings.Join(said, "; ")), cmd.Wait())
}

func (t *tracer) log() (string, error) {
	text, err := os.ReadFile(t.logPath)
	return string(text), err
}

// detach lets the process go on untraced, and returns the log.
func (t *tracer) detach() (string, error) {
	defer t.cancel()
	if err := t.cmd.Process.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return "", err
	}
	err := t.cmd.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited { // strace ends by the signal that it got
		return "", err
	}
	return t.log()
}
