package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// systemSuspended is the difference between a clock that counts suspends and the one that Go reads, which does not.
func systemSuspended() (time.Duration, bool) {
	var boot, monotonic unix.Timespec
	if unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic) != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &boot) != nil {
		return 0, false
	}
	return time.Duration(boot.Nano() - monotonic.Nano()), true
}
