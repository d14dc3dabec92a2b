package rpc

import (
	"context"
	"errors"
	"log/slog"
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

func TestAgentThatGotALinkWhileItQueuedLetsOthersGoFirstOnce(t *testing.T) {
	for name, test := range map[string]struct {
		linksBefore, linksAfter int32
		words                   string // the server's, to each knock
		knocks                  int
	}{
		"it still has none":     {0, 0, "WE", 1},
		"it got one":            {0, 1, "WE", 2},
		"there is no queue":     {0, 1, "E", 1},
		"one server came again": {2, 2, "WE", 1},
	} {
		c, knocks := linkedTo(), 0
		c.entered.Store(test.linksBefore)
		near, far := net.Pipe()
		var server sync.WaitGroup
		server.Go(func() {
			for _, err := peek(far); err == nil; _, err = peek(far) {
				knocks++
				c.entered.Store(test.linksAfter)
				if _, err := far.Write([]byte(test.words)); err != nil {
					t.Error(err)
				}
			}
		})
		err := errors.Join(c.enter(t.Context(), near, func() {}), near.Close())
		if server.Wait(); err != nil || knocks != test.knocks {
			t.Errorf("%s: it knocked %d times, want %d; error %v", name, knocks, test.knocks, err)
		}
	}
}

func TestPortTakesASecondKnockAndNoThird(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := NewPort(listener, PortOptions{Logger: slog.New(slog.DiscardHandler)})
	port.Open()
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() { port.Serve(t.Context()) })
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for n := 1; n <= 3; n++ {
		if err := knock(t.Context(), conn, func() {}); (err == nil) != (n <= 2) {
			t.Errorf("knock %d gave %v", n, err)
		}
	}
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
