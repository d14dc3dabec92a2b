// Package subprocess runs users' commands so that stopping one stops its children too.
package subprocess

import (
	"context"
	"errors"
	"os/exec"
	"time"
)

// pipeGrace bounds the wait for a child that outlives its parent and keeps the output open.
const pipeGrace = 500 * time.Millisecond

// Command returns a command that is killed, with its children, when ctx ends.
// args must not be empty.
func Command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.WaitDelay = pipeGrace
	killTreeOnCancel(cmd)
	return cmd
}

// Run is cmd.Run, except that a command that succeeds may leave a child running.
func Run(cmd *exec.Cmd) error {
	if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}
