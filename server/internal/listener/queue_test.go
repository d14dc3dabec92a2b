package listener

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

const shutFor = 12 * time.Second

// rush has agents request admission at once. Each takes linkTime to send its leases. It returns when each entered, and the longest that one heard nothing.
func rush(t *testing.T, agents int, linkTime time.Duration) (entered []time.Duration, silence time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	var loops, visits sync.WaitGroup
	defer loops.Wait()
	defer cancel()
	d, started := newAdmissionQueue(), time.Now()
	time.AfterFunc(shutFor, func() { close(d.opened) })
	for range pacing.AdmitAtOnce {
		loops.Go(func() { d.admitLoop(ctx) })
	}
	var mu sync.Mutex
	for range agents {
		near, far := net.Pipe()
		linked := wake.NewOne()
		visits.Go(func() {
			if _, err := peek(far); err != nil {
				t.Error(err)
			}
			if err := d.await(ctx, far, linked); err != nil {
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
			if err := rpc.RequestAdmission(ctx, near, heard); err != nil {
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

func TestPortTakesASecondRequestAndNoThird(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := New(listener, Options{Logger: slog.New(slog.DiscardHandler)})
	port.Open(nil)
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() { port.Serve(t.Context()) })
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for n := 1; n <= 3; n++ {
		if err := rpc.RequestAdmission(t.Context(), conn, func() {}); (err == nil) != (n <= 2) {
			t.Errorf("request %d gave %v", n, err)
		}
	}
}

func TestQueueLetsAgentsInAsFastAsTheyLink(t *testing.T) {
	for linkTime, turn := range map[time.Duration]time.Duration{time.Millisecond: time.Millisecond, time.Hour: pacing.AdmissionTurn} {
		synctest.Test(t, func(t *testing.T) {
			entered, silence := rush(t, 1000, linkTime)
			for n, at := range entered {
				if want := shutFor + time.Duration(n/pacing.AdmitAtOnce)*turn; at != want {
					t.Fatalf("if a link takes %v, agent %d enters after %v, want %v", linkTime, n, at, want)
				}
			}
			if silence > rpc.RemindEvery {
				t.Errorf("a waiting agent heard nothing for %v", silence)
			}
		})
	}
}
