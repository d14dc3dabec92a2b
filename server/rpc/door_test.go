package rpc

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/internal/wake"
)

const shutFor = 12 * time.Second

// rush has agents knock at once. Each takes linkTime to send its leases. It returns when each entered, and the longest that one heard nothing.
func rush(t *testing.T, agents int, linkTime time.Duration) (entered []time.Duration, silence time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	var ushers, visits sync.WaitGroup
	defer ushers.Wait()
	defer cancel()
	d, started := newDoor(), time.Now()
	time.AfterFunc(shutFor, func() { close(d.opened) })
	for range enterAtOnce {
		ushers.Go(func() { d.usher(ctx) })
	}
	var mu sync.Mutex
	for range agents {
		near, far := net.Pipe()
		linked := wake.NewOne()
		visits.Go(func() {
			if _, err := peek(far); err != nil {
				t.Error(err)
			}
			if err := d.admit(ctx, far, linked); err != nil {
				t.Error(err)
			}
		})
		visits.Go(func() {
			last := started
			heard := func() {
				mu.Lock()
				defer mu.Unlock()
				silence, last = max(silence, time.Since(last)), time.Now()
			}
			if err := knock(ctx, near, heard); err != nil {
				t.Error(err)
			}
			heard()
			mu.Lock()
			entered = append(entered, time.Since(started))
			mu.Unlock()
			time.Sleep(linkTime)
			linked.Wake()
		})
	}
	visits.Wait()
	slices.Sort(entered)
	return entered, silence
}

func TestDoorLetsAgentsInAsFastAsTheyLink(t *testing.T) {
	for linkTime, turn := range map[time.Duration]time.Duration{time.Millisecond: time.Millisecond, time.Hour: turnLimit} {
		synctest.Test(t, func(t *testing.T) {
			entered, silence := rush(t, 1000, linkTime)
			for n, at := range entered {
				if want := shutFor + time.Duration(n/enterAtOnce)*turn; at != want {
					t.Fatalf("if a link takes %v, agent %d enters after %v, want %v", linkTime, n, at, want)
				}
			}
			if silence > remindEvery {
				t.Errorf("a waiting agent heard nothing for %v", silence)
			}
		})
	}
}
