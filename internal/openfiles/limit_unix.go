//go:build unix

package openfiles

import "syscall"

// processLimit is the soft limit, which Go has raised as far as the hard one allows.
func processLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return Unlimited // a sandbox that hides the limit leaves limits.open_files to say it
	}
	return int(min(limit.Cur, Unlimited))
}
