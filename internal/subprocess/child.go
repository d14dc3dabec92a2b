package subprocess

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// Child is a long-running command that hears of signals only through its parent, even at a terminal.
type Child struct{ cmd *exec.Cmd }

// Start starts a Child. args must not be empty, and env adds to this process's environment.
func Start(args, env []string, stdin io.Reader, stdout, stderr io.Writer) (*Child, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	cmd.WaitDelay, cmd.SysProcAttr = pipeGrace, detached()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &Child{cmd}, nil
}

// Wait returns the exit code as a shell does: 128 plus its number if a signal ended the child.
func (c *Child) Wait() (int, error) {
	err := c.cmd.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited && !errors.Is(err, exec.ErrWaitDelay) {
		return 0, err
	}
	if status, ok := c.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return c.cmd.ProcessState.ExitCode(), nil
}
