package clock

import (
	"runtime"
	"testing"
	"time"
)

func TestSuspendCountsAndAStepOfTheWallClockOnlyWhereTheSystemCannotTell(t *testing.T) {
	const s = time.Second
	for _, known := range []bool{true, false} {
		sinceBoot := time.Hour
		clock := newSuspends(time.Now(), func() (time.Duration, bool) { return sinceBoot, known })
		for _, step := range []struct {
			what                       string
			monotonic, wall, suspended time.Duration
			ifKnown, ifNot             time.Duration
		}{
			{"time passes", 1 * s, 1 * s, 0, 0, 0},
			{"a suspend", 2 * s, 12 * s, 10 * s, 10 * s, 10 * s},
			{"a reading from before it comes late", 1 * s, 1 * s, 0, 10 * s, 10 * s},
			{"time passes again", 3 * s, 13 * s, 0, 10 * s, 10 * s},
			{"a step back", 4 * s, 9 * s, 0, 10 * s, 10 * s},
			{"a step ahead", 5 * s, 30 * s, 0, 10 * s, 30 * s},
		} {
			sinceBoot += step.suspended
			want := step.ifNot
			if known {
				want = step.ifKnown
			}
			if got := clock.totalAt(step.monotonic, step.wall); got != want {
				t.Errorf("after %s, with a system that can tell: %t, the total is %v, want %v", step.what, known, got, want)
			}
		}
	}
}

func TestLinuxTellsOfSuspends(t *testing.T) {
	if _, known := systemSuspended(); known != (runtime.GOOS == "linux") {
		t.Errorf("%s can tell: %t", runtime.GOOS, known)
	}
}
