//go:build unix

package subprocess

import (
	"errors"
	"os"
	"syscall"
)

// Forwarded lists the signals to pass on to a Child.
var Forwarded = []os.Signal{
	syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH,
}

// Stops reports whether a signal asks a Child to end.
func Stops(signal os.Signal) bool {
	return signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGQUIT
}

// detached asks for a session, not only a group: a background group is stopped when it reads the terminal.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// Signal passes on one of Forwarded. One that Stops goes to the child's whole
// group, since a shell script would not hand it to the server that it started.
func (c *Child) Signal(signal os.Signal) (err error) {
	if number, ok := signal.(syscall.Signal); ok && Stops(signal) {
		err = syscall.Kill(-c.cmd.Process.Pid, number)
	} else {
		err = c.cmd.Process.Signal(signal)
	}
	if errors.Is(err, syscall.ESRCH) || errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return err
}

// Kill ends the child's whole group at once.
func (c *Child) Kill() error {
	if err := syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}
