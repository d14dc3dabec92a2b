package election

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/hashicorp/raft"
)

// followerState is what a server keeps while it does not lead. Its durations are times on the Monitor's clock.
type followerState struct {
	contact time.Time // the last that Raft told of
	heard   time.Duration

	// A round asks the peers whether they would vote for this server in the term after term.
	term      uint64
	granted   map[raft.ServerID]bool // nil once the round is over
	nextRound time.Duration
}

// follow gives up on a silent leader, and then asks for pre-votes until there is another.
func (m *Monitor) follow(ctx context.Context, term uint64) {
	f := &m.follower
	if contact := m.LastContact(); !contact.Equal(f.contact) {
		f.contact, f.heard, f.granted = contact, m.ran, nil
	}
	timeout := m.timeout()
	if m.ran-f.heard < timeout || m.ran < f.nextRound {
		return
	}
	// The others lose the leader at about the same time. They need a moment to, and must not all stand at once.
	f.nextRound = m.ran + timeout/6 + rand.N(timeout/2)
	if address, _ := m.options.Raft.LeaderWithID(); address != "" {
		m.options.Logger.Warn("the leader is silent", "leader", string(address), "timeout", timeout)
		m.becomeLeaderless(ctx, term)
	} else if m.isVoter() {
		m.startRound(ctx, term)
	}
}

func (m *Monitor) startRound(ctx context.Context, term uint64) {
	request := &raft.RequestPreVoteRequest{RPCHeader: m.header(), Term: term + 1}
	var err error
	if request.LastLogIndex, request.LastLogTerm, err = lastEntry(m.options.Raft.Stats()); err != nil {
		m.options.Logger.Error("cannot ask for votes; Raft will, later", "error", err)
		return
	}
	f := &m.follower
	f.term, f.granted = term, map[raft.ServerID]bool{}
	m.callPeers(ctx, func(peer raft.Server) reply {
		var response raft.RequestPreVoteResponse
		// Raft logs the failures of its own calls to the peer.
		err := m.options.Transport.RequestPreVote(peer.ID, peer.Address, request, &response)
		return reply{term: term, agreed: err == nil && response.Granted}
	})
	m.standIfGranted(ctx)
}

// lastEntry is where the log ends, or the snapshot if that is later. Raft tells the terms only in its statistics.
func lastEntry(stats map[string]string) (index, term uint64, err error) {
	number := func(key string) uint64 {
		n, parseErr := strconv.ParseUint(stats[key], 10, 64)
		if parseErr != nil {
			err = errors.Join(err, fmt.Errorf("read Raft's %s: %w", key, parseErr))
		}
		return n
	}
	index, term = number("last_log_index"), number("last_log_term")
	if snapshot := number("last_snapshot_index"); snapshot > index {
		index, term = snapshot, number("last_snapshot_term")
	}
	return index, term, err
}

func (m *Monitor) countPreVote(ctx context.Context, r reply) {
	f := &m.follower
	// A slow answer to an earlier round still counts, or distant peers could never elect anyone.
	if r.agreed && f.granted != nil && r.term == f.term {
		f.granted[r.from] = true
		m.standIfGranted(ctx)
	}
}

func (m *Monitor) standIfGranted(ctx context.Context) {
	f, r := &m.follower, m.options.Raft
	if !m.majority(func(id raft.ServerID) bool { return f.granted[id] }) {
		return
	}
	f.granted = nil
	if leader, _ := r.LeaderWithID(); leader != "" || r.CurrentTerm() != f.term {
		return // another server was quicker
	}
	timeout := m.timeout()
	f.nextRound = m.ran + timeout + rand.N(timeout)
	m.options.Logger.Info("a majority has no leader; standing for election", "term", f.term+1)
	m.stand(ctx, f.term)
}
