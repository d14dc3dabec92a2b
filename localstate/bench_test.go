package localstate

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
)

// obliging is a cluster that takes every batch at once, and tells how many items each had.
type obliging struct {
	items chan int
	lost  atomic.Bool // its catalog is empty at the next digest
}

func (o *obliging) Compare(context.Context, uint64) (*pb.Comparison, error) {
	return &pb.Comparison{Equal: !o.lost.Swap(false)}, nil
}

func (o *obliging) Sync(ctx context.Context, batch *pb.Batch) (*pb.BatchResult, error) {
	select {
	case o.items <- len(batch.Items):
	case <-ctx.Done():
	}
	return &pb.BatchResult{LastBatch: batch.Id}, nil
}

func (o *obliging) await(items int) {
	for items > 0 {
		items -= <-o.items
	}
}

// The disk is left out: its flush would hide everything else. scripts/bench measures with it.
func BenchmarkAgent(b *testing.B) {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	for _, size := range []int{2000, 20_000} {
		own, quiet, cluster := clock.New(), slog.New(slog.DiscardHandler), &obliging{items: make(chan int)}
		s := New(Options{NodeName: "node", OutputLimit: 4096, Clock: own, Logger: quiet, Leases: rpcclient.New(own, rpc.Dialer{}, lease.DefaultNodeTTL, quiet), Tokens: &rig{}}, noDisk{})
		s.Start(&pb.Node{Name: "node"})
		ctx, cancel := context.WithCancel(b.Context())
		var running sync.WaitGroup
		running.Go(func() { s.Run(ctx) })
		ids := make([]string, size)
		for n := range ids {
			ids[n] = fmt.Sprint("instance-", n)
			must(s.AddService(ctx, anyone, service(ids[n], time.Hour), false))
			must(s.Beat(ctx, anyone, ids[n], passing, ""))
		}
		running.Go(func() { s.Sync(ctx, cluster) })
		cluster.await(1 + size)

		run := func(name string, do func(turn int)) {
			turn := 0
			b.Run(fmt.Sprintf("%s/node=%d", name, size), func(b *testing.B) {
				b.ReportAllocs()
				for ; b.Loop(); turn++ {
					do(turn)
				}
			})
		}
		run("heartbeat", func(turn int) { must(s.Beat(ctx, anyone, ids[turn%size], passing, "")) })
		run("status", func(turn int) {
			must(s.Beat(ctx, anyone, ids[turn%size], warning-pb.Status(turn/size%2), ""))
			cluster.await(1)
		})
		run("register+deregister", func(int) {
			must(s.AddService(ctx, anyone, service("new", time.Hour), false))
			cluster.await(1)
			must(s.RemoveService(ctx, anyone, "new"))
			cluster.await(2)
		})
		run("full sync", func(int) {
			cluster.lost.Store(true)
			s.Recheck()
			cluster.await(1 + size)
		})
		cancel()
		running.Wait()
	}
}

// noDisk stores nothing.
type noDisk struct{}

func (noDisk) Commit(Writes) error { return nil }
func (noDisk) Close() error        { return nil }
