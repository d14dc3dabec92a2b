package consensus

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/wake"
)

// Leader is the leader that a server knows of. Its ID is empty if there is none.
type Leader struct {
	ID, Address string
	// Lasts ends when the server learns of another leader, or of none.
	Lasts context.Context
}

// leaderWatch follows Raft's leader and its members.
type leaderWatch struct {
	current atomic.Pointer[Leader]
	changed wake.All

	mu  sync.Mutex // held while changing
	end context.CancelFunc
}

func (w *leaderWatch) watch(r *raft.Raft) {
	r.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.LeaderObservation, raft.PeerObservation:
			w.update(r)
		}
		return false // the filter has done all that is needed
	}))
	w.update(r)
}

func (w *leaderWatch) update(r *raft.Raft) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.changed.Wake()
	address, id := r.LeaderWithID()
	next := &Leader{ID: string(id), Address: string(address)}
	if old := w.current.Load(); old != nil && old.ID == next.ID {
		next.Lasts = old.Lasts
		w.current.Store(next)
		return
	}
	if w.end != nil {
		defer w.end()
	}
	next.Lasts, w.end = context.WithCancel(context.Background())
	w.current.Store(next)
}

// Leader is the one that this server knows of now.
func (n *Node) Leader() Leader { return *n.leader.current.Load() }

// Changed is closed when next there is another leader, this server catches up or begins a Term, or it changes Raft's members.
func (n *Node) Changed() <-chan struct{} { return n.leader.changed.Next() }

// CaughtUp reports whether the state machine has had all that a leader had, once since the start.
// Until then it may be as old as the last snapshot.
func (n *Node) CaughtUp() bool { return n.caughtUp.Load() }

func (n *Node) markCaughtUp() {
	n.caughtUp.Store(true)
	n.leader.changed.Wake()
}

// CatchUp returns once a follower has applied all that a leader had when asked, or ctx ends.
// Raft's own indexes cannot tell: a follower's commit index stops at the end of its own log.
func (n *Node) CatchUp(ctx context.Context, applied func() uint64) {
	const poll = 20 * time.Millisecond
	var target uint64
	for !n.CaughtUp() && wake.Wait(ctx, nil, poll) {
		if leader := n.Leader().ID; target == 0 && leader != "" && leader != n.ID() {
			target = n.options.Peers.Ping(ctx, leader).GetLeadingAt()
		}
		if target != 0 && applied() >= target {
			n.markCaughtUp()
		}
	}
}
