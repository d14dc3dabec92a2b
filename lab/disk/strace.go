//go:build linux

package main

import (
	"bufio"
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
