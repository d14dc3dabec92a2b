// Package election decides when a leader is lost. Raft's own timers are fixed, so they are either slow to fail over or
// depose every leader on a busy machine. Muster sets them slow, and a Monitor acts sooner when this server runs on time.
//
// A Monitor decides only when things happen. Terms, votes and the log stay Raft's, so it cannot affect safety.
package election

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

const (
	ticksPerTimeout      = 12
	heartbeatsPerTimeout = 6
	minRaftTimeout       = 5 * time.Second
)

// RaftTimeout is what to set Raft's own timers to. They decide when the servers stall too much for a Monitor to.
func RaftTimeout(timeout time.Duration) time.Duration { return max(minRaftTimeout, 2*timeout) }

// Transport is the part of Raft's that a Monitor uses.
type Transport interface {
	raft.WithPreVote
	AppendEntries(raft.ServerID, raft.ServerAddress, *raft.AppendEntriesRequest, *raft.AppendEntriesResponse) error
	EncodePeer(raft.ServerID, raft.ServerAddress) []byte
	LocalAddr() raft.ServerAddress
}

// Options are a Monitor's settings and collaborators.
type Options struct {
	ID raft.ServerID
	// Timeout is the silence after which a leader is lost, while nothing stalls.
	Timeout   time.Duration
	Raft      *raft.Raft
	Transport Transport
	// Inbox is the channel from which Raft takes its peers' calls.
	Inbox  chan<- raft.RPC
	Logger *slog.Logger
}

// Monitor watches the leader from a follower, and the followers from a leader.
type Monitor struct {
	options Options
	ownCall atomic.Pointer[ownCall]

	// The rest belongs to Run.
	started time.Time
	// ran is the clock of every timeout. It stops while this server stalls, since it then hears nobody.
	ran      time.Duration
	stalls   stalls
	calls    sync.WaitGroup
	replies  chan reply
	busy     map[raft.ServerID]bool // the peers with a call in flight
	leader   leaderState
	follower followerState
}

// reply is a peer's answer to a heartbeat or a pre-vote.
type reply struct {
	from      raft.ServerID
	heartbeat bool
	term      uint64 // this server's, when it asked
	agreed    bool
	took      time.Duration
}

// New returns a Monitor that does nothing until Run.
func New(options Options) *Monitor {
	return &Monitor{options: options, replies: make(chan reply), busy: map[raft.ServerID]bool{}}
}

// Run returns once ctx has ended and the Transport has returned from its calls.
func (m *Monitor) Run(ctx context.Context) {
	defer m.calls.Wait()
	every := m.options.Timeout / ticksPerTimeout
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	m.started = time.Now()
	for lastTick := m.started; ; {
		select {
		case <-ticker.C:
			elapsed := time.Since(lastTick)
			lastTick = time.Now()
			m.stalls.add(time.Since(m.started), elapsed-every)
			m.ran += min(elapsed, 2*every)
			m.tick(ctx)
		case r := <-m.replies:
			delete(m.busy, r.from)
			if r.heartbeat {
				m.noteHeartbeat(r)
			} else {
				m.countPreVote(ctx, r)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (m *Monitor) tick(ctx context.Context) {
	// The term is read on both sides of the state, or a heartbeat could claim a term that this server never led.
	term := m.options.Raft.CurrentTerm()
	switch leading := m.options.Raft.State() == raft.Leader; {
	case term != m.options.Raft.CurrentTerm():
	case leading:
		m.lead(ctx, term)
	default:
		m.follow(ctx, term)
	}
}

func (m *Monitor) timeout() time.Duration {
	return m.options.Timeout + m.stalls.allowance(time.Since(m.started))
}

func (m *Monitor) servers() []raft.Server {
	return m.options.Raft.GetConfiguration().Configuration().Servers
}

// majority reports whether this server and the peers that agree are most of the voters.
func (m *Monitor) majority(agrees func(raft.ServerID) bool) bool {
	voters, agreeing := 0, 0
	for _, server := range m.servers() {
		if server.Suffrage != raft.Voter {
			continue
		}
		voters++
		if server.ID == m.options.ID || agrees(server.ID) {
			agreeing++
		}
	}
	return agreeing > voters/2
}

func (m *Monitor) isVoter() bool {
	return slices.ContainsFunc(m.servers(), func(server raft.Server) bool {
		return server.ID == m.options.ID && server.Suffrage == raft.Voter
	})
}

// callPeers makes a call to each other server that has answered the last one.
func (m *Monitor) callPeers(ctx context.Context, call func(raft.Server) reply) {
	for _, server := range m.servers() {
		if server.ID == m.options.ID || m.busy[server.ID] {
			continue
		}
		m.busy[server.ID] = true
		m.calls.Go(func() {
			sent := time.Now()
			r := call(server)
			r.from, r.took = server.ID, time.Since(sent)
			select {
			case m.replies <- r:
			case <-ctx.Done():
			}
		})
	}
}

func (m *Monitor) header() raft.RPCHeader {
	transport := m.options.Transport
	return raft.RPCHeader{
		ProtocolVersion: raft.ProtocolVersionMax,
		ID:              []byte(m.options.ID),
		Addr:            transport.EncodePeer(m.options.ID, transport.LocalAddr()),
	}
}
