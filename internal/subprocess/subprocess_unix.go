//go:build unix

package subprocess

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// Shell returns the arguments that run a line in the user's shell.
func Shell(line string) []string {
	return []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", line}
}

func killTreeOnCancel(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if errors.Is(err, syscall.ESRCH) {
			return os.ErrProcessDone
		}
		return err
	}
}
