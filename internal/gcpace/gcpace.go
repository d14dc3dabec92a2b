// Package gcpace sets how far the heap may grow between two collections. Go's default is to let it double,
// which has a small agent collect hundreds of times a second under load, and a large server hold twice what it needs.
package gcpace

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/internal/wake"
)

const (
	// A small heap may grow by a fixed room. That doubles while collections come more often than busy, and
	// halves while they come less often than calm.
	minRoom, maxRoom = 4 << 20, 32 << 20
	busy, calm       = 250 * time.Millisecond, 2 * time.Second

	// A heap for which it is more may grow by minPercent.
	minPercent = 50
	// A large one's collection starts at earlyPercent, and has until latePercent. Go starts at seven tenths of the way, or
	// usually so near the end that a burst of work, such as many expiries, would have to stop and do the collecting.
	earlyPercent, latePercent = 36, 58
	// A postponed one starts by itself at seven tenths of this, or later.
	postponedPercent = 80
	largeHeap        = 100 << 20
	lookEvery        = 100 * time.Millisecond
)

const liveBytes = "/gc/heap/live:bytes"

var (
	expected  atomic.Int64
	postponed atomic.Bool
)

// Postpone puts off the next collection of a large heap for as long as it is called every few
// milliseconds, unless the heap runs out of room. It is for a burst of work that has a deadline.
func Postpone() { postponed.Store(true) }

// Loading lets the heap grow to so many bytes without a collection, until done is called.
// To collect while a catalog is read in would mostly mark it again and again.
func Loading(bytes int64) (done func()) {
	expected.Add(bytes)
	return sync.OnceFunc(func() { expected.Add(-bytes) })
}

// Run paces the whole process until ctx ends. It leaves the collector alone if GOGC is set. GOMEMLIMIT holds either way.
func Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	defer debug.SetGCPercent(100)
	collected := wake.NewOne()
	for room, scanned := uint64(minRoom), uint64(0); ctx.Err() == nil; {
		started := time.Now()
		if scanned >= largeHeap {
			collectEarly(ctx, scanned)
		} else {
			runtime.AddCleanup(new(*byte), wake.One.Wake, collected)
			select {
			case <-collected:
			case <-ctx.Done():
			}
		}
		live := sum(liveBytes)
		room, scanned = nextRoom(room, time.Since(started)), live+sum("/gc/scan/stack:bytes", "/gc/scan/globals:bytes")
		debug.SetGCPercent(percent(max(live+room, uint64(expected.Load()))-live, scanned))
	}
}

// collectEarly returns after the next collection, which it starts unless Go has.
func collectEarly(ctx context.Context, scanned uint64) {
	const allocated, cycles = "/gc/heap/allocs:bytes", "/gc/cycles/total:gc-cycles"
	due, paused := sum(allocated)+scanned*earlyPercent/100, pauses()
	makeRoom := sync.OnceFunc(func() { debug.SetGCPercent(postponedPercent) })
	for cycle := sum(cycles); wake.Wait(ctx, nil, lookEvery) && sum(cycles) == cycle; {
		switch postpone := postponed.Swap(false); {
		case expected.Load() > 0, pauses() != paused: // a forced collection would only follow the one under way
		case postpone:
			makeRoom()
		case sum(allocated) >= due:
			runtime.GC()
			return
		}
	}
}

// pauses counts the collector's stops of the world. It is the only sign that a collection has begun.
func pauses() (total uint64) {
	sample := []metrics.Sample{{Name: "/sched/pauses/total/gc:seconds"}}
	metrics.Read(sample)
	for _, count := range sample[0].Value.Float64Histogram().Counts {
		total += count
	}
	return total
}

func sum(names ...string) (total uint64) {
	for _, name := range names {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		total += sample[0].Value.Uint64()
	}
	return total
}

func nextRoom(room uint64, cycle time.Duration) uint64 {
	switch {
	case cycle < busy:
		return min(2*room, maxRoom)
	case cycle > calm:
		return max(room/2, minRoom)
	default:
		return room
	}
}

// percent takes no heap for smaller than minRoom, since Go scales its own least heap by the same figure.
func percent(room, scanned uint64) int {
	least := minPercent
	if scanned >= largeHeap {
		least = latePercent
	}
	return max(int(100*room/max(scanned, minRoom)), least)
}
