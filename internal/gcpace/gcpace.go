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
	// A heap may grow by this share of itself, or by a fixed room if that is more.
	minPercent = 40
	// The room doubles while collections come more often than busy, and halves while they come less often than calm.
	minRoom, maxRoom = 4 << 20, 32 << 20
	busy, calm       = 250 * time.Millisecond, 2 * time.Second
	// loadingRoom is about what a heap of 100,000 instances gets in any case.
	loadingRoom = 96 << 20
)

var loads atomic.Int32

// Loading gives the heap more room until done is called. To collect while a catalog is read in would mostly mark it again and again.
func Loading() (done func()) {
	loads.Add(1)
	return sync.OnceFunc(func() { loads.Add(-1) })
}

// Run paces the whole process until ctx ends. It leaves the collector alone if GOGC is set. GOMEMLIMIT holds either way.
func Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	defer debug.SetGCPercent(100)
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	collected := wake.NewOne()
	for room := uint64(minRoom); ; {
		started := time.Now()
		runtime.AddCleanup(new(*byte), wake.One.Wake, collected)
		select {
		case <-collected:
		case <-ctx.Done():
			return
		}
		metrics.Read(samples)
		var scanned uint64
		for _, sample := range samples {
			scanned += sample.Value.Uint64()
		}
		if room = nextRoom(room, time.Since(started)); loads.Load() > 0 && room > 2*minRoom {
			debug.SetGCPercent(percent(loadingRoom, scanned))
		} else {
			debug.SetGCPercent(percent(room, scanned))
		}
	}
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
func percent(room, scanned uint64) int { return max(int(100*room/max(scanned, minRoom)), minPercent) }
