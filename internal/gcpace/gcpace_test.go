package gcpace

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func setting() uint64 { return sum("/gc/gogc:percent") }

func TestRoomFollowsTheLoad(t *testing.T) {
	for _, c := range []struct {
		name    string
		cycle   time.Duration
		liveMiB uint64
		want    int
	}{
		{"an idle agent", time.Minute, 2, 100},
		{"a busy agent", time.Millisecond, 8, 400},
		{"a middling server", time.Millisecond, 80, minPercent},
		{"a large server, busy", time.Millisecond, 200, latePercent},
		{"a large server, idle", time.Minute, 200, latePercent},
	} {
		room := uint64(2 * minRoom)
		for range 10 {
			room = nextRoom(room, c.cycle)
		}
		if got := percent(room, c.liveMiB<<20); got != c.want {
			t.Errorf("%s may grow by %d%%, want %d%%", c.name, got, c.want)
		}
	}
}

func TestLargeHeapIsPacedUntilTheEnd(t *testing.T) {
	t.Setenv("GOGC", "")
	large := make([]byte, 4*maxRoom)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { Run(ctx) })
	for deadline := time.Now().Add(time.Minute); setting() != latePercent; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("the heap may grow by %d%%, want %d%%", setting(), latePercent)
		}
	}
	runtime.KeepAlive(large)
	cancel()
	if running.Wait(); setting() != 100 {
		t.Errorf("the heap may grow by %d%% afterwards, want Go's 100%%", setting())
	}
}

func TestLoadingHeapIsLeftAloneUntilItHasItsExpectedSize(t *testing.T) {
	t.Setenv("GOGC", "")
	const goal, size = "/gc/heap/goal:bytes", 1 << 30
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { Run(ctx) })
	await := func(what string, reached func() bool) {
		for deadline := time.Now().Add(time.Minute); !reached(); runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatalf("%s, the heap may grow to %d bytes", what, sum(goal))
			}
		}
	}
	done := Loading(size)
	await("while loading", func() bool { return sum(goal) > size/2 })
	done()
	await("after loading", func() bool { return sum(goal) < size/4 })
}

func TestDueCollectionWaitsForTheEndOfABurst(t *testing.T) {
	const forced = "/gc/cycles/forced:gc-cycles"
	defer debug.SetGCPercent(debug.SetGCPercent(latePercent))
	large := make([]byte, largeHeap) // so that Go has no cause to collect by itself
	defer runtime.KeepAlive(large)
	runtime.GC()
	synctest.Test(t, func(t *testing.T) {
		before := sum(forced)
		var pacing sync.WaitGroup
		pacing.Go(func() { collectEarly(t.Context(), 0) })
		for range 30 {
			Postpone()
			time.Sleep(lookEvery / 3)
		}
		if got := sum(forced) - before; got != 0 {
			t.Errorf("%d collections were started in the burst", got)
		}
		if got := setting(); got != postponedPercent {
			t.Errorf("the heap may grow by %d%% in the burst, want %d%%", got, postponedPercent)
		}
		if pacing.Wait(); sum(forced) != before+1 {
			t.Errorf("%d collections were started in all, want 1", sum(forced)-before)
		}
	})
}
