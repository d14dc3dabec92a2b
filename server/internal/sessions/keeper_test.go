package sessions

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/task"
)

const ttl = 10 * time.Second

// cluster is three servers' timers around one catalog.
type cluster struct {
	catalog  *catalog.Current
	servers  map[string]*server
	term     atomic.Uint64
	entries  atomic.Int64
	applying sync.Mutex
}

type server struct {
	*cluster
	id     string
	timers *Timers
	down   atomic.Bool
}

func (c *cluster) CurrentTerm() uint64 { return c.term.Load() }
func (c *cluster) Voters() []string    { return []string{"a", "b", "c"} }
func (s *server) ID() string           { return s.id }

func (c *cluster) Propose(command *pb.Command) error {
	c.applying.Lock()
	defer c.applying.Unlock()
	txn := c.catalog.State().Begin()
	err := txn.Apply(uint64(c.entries.Add(1)), command)
	state, changes := txn.Commit()
	c.catalog.Set(state)
	for _, s := range c.servers {
		s.timers.Apply(state, changes)
	}
	return err
}

func (c *cluster) Majority(ctx context.Context, agrees func(context.Context, string) bool) error {
	count := 0
	for id, s := range c.servers {
		if !s.down.Load() && agrees(ctx, id) {
			count++
		}
	}
	if count < 2 {
		return errkind.ErrNotLeader
	}
	return nil
}

func (s *server) HearRenewals(_ context.Context, renewals *pb.Renewals, _ ...grpc.CallOption) (*pb.RenewalsHeard, error) {
	return nil, s.timers.Hear(s, renewals)
}

func (s *server) ReportDeadlines(_ context.Context, request *pb.DeadlinesRequest, _ ...grpc.CallOption) (*pb.Deadlines, error) {
	return s.timers.Report(s, request.Term)
}

// start gives a cluster whose voters have long been settled, and which has sessions named 0 and up.
func start(t *testing.T, sessions int) *cluster {
	c := &cluster{catalog: catalog.NewCurrent(), servers: map[string]*server{}}
	for _, id := range c.Voters() {
		c.servers[id] = &server{cluster: c, id: id, timers: NewTimers(clock.WithSuspends(func(time.Time) time.Duration { return 0 }))}
		c.servers[id].timers.noteVoters(c.Voters())
	}
	all := &pb.Transactions{}
	for i := range sessions {
		step := &pb.Step{Step: &pb.Step_CreateSession{CreateSession: &pb.Session{Id: fmt.Sprint(i), Node: "n", Ttl: int64(ttl)}}}
		all.Transactions = append(all.Transactions, &pb.Transaction{Steps: []*pb.Step{step}})
	}
	for _, command := range []*pb.Command{
		{Change: &pb.Command_Register{Register: &pb.Registration{Node: &pb.Node{Name: "n", Address: "192.0.2.1"}}}},
		{Change: &pb.Command_Transactions{Transactions: all}},
	} {
		if err := c.Propose(command); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func (c *cluster) elect(id string) (_ *Keeper, stop func()) {
	keeper := NewKeeper(Options{
		Term: c.term.Add(1), Leader: c.servers[id], Timers: c.servers[id].timers, Catalog: c.catalog,
		Peer: func(id string) Peer { return c.servers[id] }, Logger: slog.New(slog.DiscardHandler),
	})
	return keeper, task.Start(keeper.Run)
}

func (c *cluster) expectAfter(t *testing.T, wait time.Duration, sessions int) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	if got := c.catalog.State().Counts().Sessions; got != sessions {
		t.Fatalf("there are %d sessions, not %d", got, sessions)
	}
}

func TestLeaderThatMissedARenewalKeepsItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, 1)
		old, stop := c.elect("a")
		defer stop()
		c.servers["c"].down.Store(true)
		time.Sleep(15 * time.Second)
		entries := c.entries.Load()
		if err := old.Renew(t.Context(), "0"); err != nil || c.entries.Load() != entries {
			t.Fatalf("a renewal gave %v, and took %d entries", err, c.entries.Load()-entries)
		}
		time.Sleep(ttl)
		c.term.Add(1)
		if old.Renew(t.Context(), "0") == nil {
			t.Error("a deposed leader renewed a session")
		}
		stop()
		c.servers["a"].down.Store(true)
		c.servers["c"].down.Store(false)
		_, stop = c.elect("c")
		defer stop()
		c.expectAfter(t, ttl-time.Millisecond, 1)
		c.expectAfter(t, 2*tickEvery, 0)
	})
}

func TestLeaderEndsNoSessionUntilAMajorityHasReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, 1)
		c.servers["b"].down.Store(true)
		c.servers["c"].down.Store(true)
		_, stop := c.elect("a")
		defer stop()
		c.expectAfter(t, time.Minute, 1)
		c.servers["b"].down.Store(false)
		c.expectAfter(t, 2*tickEvery, 0)
	})
}

func TestSessionsThatEndTogetherShareEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, 10_000)
		entries := c.entries.Load()
		_, stop := c.elect("a")
		defer stop()
		c.expectAfter(t, 2*ttl-time.Millisecond, 10_000)
		c.expectAfter(t, 2*tickEvery, 0)
		if took := c.entries.Load() - entries; took > 100 {
			t.Errorf("they took %d entries", took)
		}
	})
}
