package election

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// leaderState is for one term as leader. Its times are on the Monitor's clock.
type leaderState struct {
	term          uint64
	nextHeartbeat time.Duration
	answered      map[raft.ServerID]time.Duration
}

// lead sends the heartbeats that Raft's slow timer would not, and steps down when no majority answers them.
func (m *Monitor) lead(ctx context.Context, term uint64) {
	// A leader hears itself, so that once deposed it gives its successor a whole timeout.
	m.follower.heard, m.follower.granted = m.ran, nil
	l := &m.leader
	if l.term != term {
		*l = leaderState{term: term, answered: map[raft.ServerID]time.Duration{}}
	}
	answering := func(id raft.ServerID) bool {
		if _, known := l.answered[id]; !known {
			l.answered[id] = m.ran
		}
		return m.ran-l.answered[id] <= m.timeout()
	}
	if !m.majority(answering) {
		m.options.Logger.Warn("no majority of the voters answers; stepping down", "timeout", m.timeout())
		m.becomeLeaderless(ctx, term)
		return
	}
	if m.ran < l.nextHeartbeat {
		return
	}
	l.nextHeartbeat = m.ran + m.options.Timeout/heartbeatsPerTimeout
	header := m.header()
	m.callPeers(ctx, func(peer raft.Server) reply {
		var response raft.AppendEntriesResponse
		// Raft logs the failures of its own calls to the peer.
		err := m.options.Transport.AppendEntries(peer.ID, peer.Address, &raft.AppendEntriesRequest{RPCHeader: header, Term: term}, &response)
		return reply{heartbeat: true, term: term, agreed: err == nil && response.Term <= term}
	})
}

func (m *Monitor) noteHeartbeat(r reply) {
	if !r.agreed || r.term != m.leader.term {
		return
	}
	m.leader.answered[r.from] = m.ran
	// Followers that stall need patience, even from a leader that does not.
	m.stalls.add(time.Since(m.started), r.took)
}
