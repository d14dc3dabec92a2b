package election

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const timeout = 300 * time.Millisecond

// node is a real Raft with a Monitor, on a network in memory.
type node struct {
	*raft.InmemTransport
	inbox   chan raft.RPC
	raft    *raft.Raft
	monitor *Monitor
	// delay is how long the node takes to look at a peer's call.
	delay atomic.Int64
	disk  disk
}

// disk takes its delay to save a term.
type disk struct {
	*raft.InmemStore
	delay atomic.Int64
}

func (d *disk) SetUint64(key []byte, value uint64) error {
	time.Sleep(time.Duration(d.delay.Load()))
	return d.InmemStore.SetUint64(key, value)
}

func (n *node) Consumer() <-chan raft.RPC { return n.inbox }

func (n *node) passCalls(ctx context.Context) {
	var passing sync.WaitGroup
	defer passing.Wait()
	for {
		select {
		case call := <-n.InmemTransport.Consumer():
			passing.Go(func() {
				time.Sleep(time.Duration(n.delay.Load()))
				select {
				case n.inbox <- call:
				case <-ctx.Done():
				}
			})
		case <-ctx.Done():
			return
		}
	}
}

func (n *node) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

type cluster []*node

func start(t *testing.T, size int) cluster {
	var c cluster
	var members raft.Configuration
	for i := range size {
		address, transport := raft.NewInmemTransportWithTimeout(raft.ServerAddress(fmt.Sprint(i)), 2*time.Second)
		c = append(c, &node{InmemTransport: transport, inbox: make(chan raft.RPC), disk: disk{InmemStore: raft.NewInmemStore()}})
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(address), Address: address})
	}
	c.heal()
	for i, n := range c {
		config, store := raft.DefaultConfig(), &n.disk
		config.LocalID, config.Logger = members.Servers[i].ID, hclog.NewNullLogger()
		slow := RaftTimeout(timeout)
		config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = slow, slow, slow
		config.CommitTimeout = time.Second // so that only the Monitor's heartbeats keep the followers content
		var err error
		if n.raft, err = raft.NewRaft(config, &raft.MockFSM{}, store, store, raft.NewInmemSnapshotStore(), n); err != nil {
			t.Fatal(err)
		}
		if err := n.raft.BootstrapCluster(members).Error(); err != nil {
			t.Fatal(err)
		}
		n.monitor = New(Options{ID: config.LocalID, Timeout: timeout, Raft: n.raft, Transport: n, Inbox: n.inbox, Logger: slog.New(slog.DiscardHandler)})
		var tasks sync.WaitGroup
		tasks.Go(func() { n.passCalls(t.Context()) })
		tasks.Go(func() { n.monitor.Run(t.Context()) })
		t.Cleanup(func() {
			tasks.Wait()
			if err := n.raft.Shutdown().Error(); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(7 * time.Millisecond) // real servers do not tick in step
	}
	return c
}

func (c cluster) heal() {
	for _, from := range c {
		for _, to := range c {
			from.Connect(to.LocalAddr(), to.InmemTransport)
		}
	}
}

// isolate cuts a node off, and returns the others.
func (c cluster) isolate(n *node) cluster {
	n.DisconnectAll()
	for _, other := range c {
		other.Disconnect(n.LocalAddr())
	}
	return c.without(n)
}

func (c cluster) without(n *node) cluster {
	return slices.DeleteFunc(slices.Clone(c), func(other *node) bool { return other == n })
}

func (c cluster) leaderWithin(t *testing.T, limit time.Duration) *node {
	t.Helper()
	for deadline := time.Now().Add(limit); !time.Now().After(deadline); time.Sleep(5 * time.Millisecond) {
		if i := slices.IndexFunc(c, func(n *node) bool { return n.raft.State() == raft.Leader }); i >= 0 {
			return c[i]
		}
	}
	t.Fatalf("no leader within %v", limit)
	return nil
}

func TestLostLeaderIsReplacedLongBeforeRaftWouldNotice(t *testing.T) {
	for _, size := range []int{3, 5} {
		synctest.Test(t, func(t *testing.T) {
			c := start(t, size)
			old := c.leaderWithin(t, 2*timeout)
			time.Sleep(time.Second)
			c.isolate(old).leaderWithin(t, 3*timeout)
			time.Sleep(timeout / 2)
			if address, _ := old.raft.LeaderWithID(); address != "" {
				t.Errorf("the isolated server still takes %q for the leader", address)
			}
		})
	}
}

// While it saves the later term, Raft is a follower with no recent contact. Standing then would undo a handover.
func TestDeposedLeaderGivesItsSuccessorTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := start(t, 3).leaderWithin(t, 2*timeout)
		time.Sleep(time.Second)
		next := old.raft.CurrentTerm() + 1
		header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}
		old.disk.delay.Store(int64(timeout / 4))
		old.monitor.deliver(t.Context(), raft.RPC{Command: &raft.AppendEntriesRequest{RPCHeader: header, Term: next}})
		time.Sleep(timeout / 2)
		if term := old.raft.CurrentTerm(); term != next {
			t.Errorf("it is in term %d, want %d", term, next)
		}
	})
}

func TestLoneServerLeadsAfterOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { start(t, 1).leaderWithin(t, timeout+50*time.Millisecond) })
}

func TestIsolatedFollowerDisturbsNobodyAndKnowsHowOldItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, 3)
		leader := c.leaderWithin(t, 2*timeout)
		time.Sleep(time.Second)
		term, follower, cut := leader.raft.CurrentTerm(), c.without(leader)[0], time.Now()
		c.isolate(follower)
		time.Sleep(time.Minute)
		if contact := follower.monitor.LastContact(); contact.After(cut) || cut.Sub(contact) > timeout {
			t.Errorf("its last contact is %v from the cut", contact.Sub(cut))
		}
		c.heal()
		time.Sleep(timeout)
		if address, _ := follower.raft.LeaderWithID(); address != leader.LocalAddr() || leader.raft.CurrentTerm() != term {
			t.Errorf("it follows %q in term %d, want %q in term %d", address, leader.raft.CurrentTerm(), leader.LocalAddr(), term)
		}
	})
}

// After some seconds without quorum, Raft's own timers have made every server a candidate.
func TestQuorumThatReturnsElectsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, 3)
		c.leaderWithin(t, 2*timeout)
		for range 10 {
			for _, n := range c {
				c.isolate(n)
			}
			time.Sleep(20 * time.Second)
			c.heal()
			c.leaderWithin(t, 2*timeout)
		}
	})
}

func TestLeaderIsPatientWithFollowersThatKeepStalling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, 3)
		leader := c.leaderWithin(t, 2*timeout)
		term := leader.raft.CurrentTerm()
		for _, delay := range []time.Duration{timeout / 2, timeout * 9 / 10} {
			for _, follower := range c.without(leader) {
				follower.delay.Store(int64(delay))
			}
			time.Sleep(5 * time.Second)
		}
		if leader.raft.State() != raft.Leader || leader.raft.CurrentTerm() != term {
			t.Errorf("the leader of term %d is now a %v in term %d", term, leader.raft.State(), leader.raft.CurrentTerm())
		}
	})
}

func TestAllowanceFollowsStallsThatRecur(t *testing.T) {
	const s = time.Second
	for name, test := range map[string]struct {
		at        []time.Duration
		now, want time.Duration
	}{
		"none":                 {nil, 5 * s, 0},
		"one hang":             {[]time.Duration{s, s, s, s}, 2 * s, 0},
		"two":                  {[]time.Duration{s, 3 * s}, 4 * s, 0},
		"three":                {[]time.Duration{s, 3 * s, 4 * s}, 4 * s, 2 * s},
		"three, the first old": {[]time.Duration{s, 3 * s, 4 * s}, 11 * s, 0},
		"far apart":            {[]time.Duration{s, 12 * s, 23 * s}, 23 * s, 0},
	} {
		var recent stalls
		for _, at := range test.at {
			recent.add(at, s/2)
		}
		if got := recent.allowance(test.now); got != test.want {
			t.Errorf("%s: the allowance is %v, want %v", name, got, test.want)
		}
	}
}
