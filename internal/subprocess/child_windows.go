package subprocess

import (
	"errors"
	"os"
	"syscall"
)

// Forwarded lists the signals to pass on to a Child.
var Forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}

var generateConsoleCtrlEvent = syscall.NewLazyDLL("kernel32.dll").NewProc("GenerateConsoleCtrlEvent")

// Stops reports whether a signal asks a Child to end. On Windows, all do.
func Stops(os.Signal) bool { return true }

func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// Signal sends Ctrl-Break, the only event that can be aimed at one group.
func (c *Child) Signal(os.Signal) error {
	if sent, _, err := generateConsoleCtrlEvent.Call(syscall.CTRL_BREAK_EVENT, uintptr(c.cmd.Process.Pid)); sent == 0 {
		return err
	}
	return nil
}

// Kill ends the child at once.
func (c *Child) Kill() error {
	if err := c.cmd.Process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}
