package subprocess

import (
	"cmp"
	"os"
	"os/exec"
	"strconv"
)

// Shell returns the arguments that run a line in the user's shell.
func Shell(line string) []string {
	return []string{cmp.Or(os.Getenv("ComSpec"), "cmd"), "/C", line}
}

func killTreeOnCancel(cmd *exec.Cmd) {
	cmd.Cancel = func() error {
		// Should this fail, exec kills the command itself after WaitDelay.
		return exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(cmd.Process.Pid)).Run()
	}
}
