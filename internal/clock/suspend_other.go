//go:build !linux

package clock

import "time"

func systemSuspended() (time.Duration, bool) { return 0, false }
