package server

import (
	"bytes"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/internal/feed"
)

// longestWait runs work, and meanwhile keeps taking the locks that a heartbeat and an answer need.
// The waits include those for the scheduler and the collector.
func (m *machine) longestWait(work func()) (longest time.Duration) {
	done := make(chan struct{})
	var probing sync.WaitGroup
	probing.Go(func() {
		watcher := m.feeds.NewWatcher()
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
			}
			started := time.Now()
			m.leases.Highest(pb.AgentID(m.agent(0)))
			watcher.TakeDirty()
			longest = max(longest, time.Since(started))
		}
	})
	work()
	close(done)
	probing.Wait()
	return longest
}

func BenchmarkLocksAtAMillion(b *testing.B) {
	m := newMachine(b, shape{catalog: 1_000_000, node: 500, service: 100})
	all, err := m.feeds.NewWatcher().Open(catalog.NewTopic(pb.TopicKind_TOPIC_INSTANCES, "", true))
	if err != nil {
		b.Fatal(err)
	}
	var saved bytes.Buffer
	if err := m.persist(&saved); err != nil {
		b.Fatal(err)
	}
	run := func(name string, work func(b *testing.B)) {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			for b.Loop() {
				m.hearAll()
				longest = max(longest, m.longestWait(func() { work(b) }))
			}
			b.ReportMetric(longest.Seconds()*1000, "longest-wait-ms")
		})
	}
	run("list-all", func(b *testing.B) {
		reader := feed.Reader{Rights: acl.AllowAll(), PieceBytes: 1 << 20}
		for more := true; more; m.hearAll() {
			piece := all.Answer(reader)
			if piece == nil {
				b.Fatal("a lease ran out")
			}
			reader.Cursor, more = piece.Cursor, piece.More
		}
	})
	run("restore", func(b *testing.B) {
		if err := m.Restore(io.NopCloser(bytes.NewReader(saved.Bytes()))); err != nil {
			b.Fatal(err)
		}
	})
	run("all-nodes-die", func(b *testing.B) {
		for started := time.Now(); time.Since(started) < 2*lease.DefaultNodeTTL; time.Sleep(lease.TickEvery) {
			m.leases.Tick(lease.Load{})
		}
		if m.leases.NodeVerdict(m.clock.Now(), pb.AgentID(m.agent(0))).Status != pb.Status_CRITICAL {
			b.Fatal("the first node is not failed")
		}
	})
}
