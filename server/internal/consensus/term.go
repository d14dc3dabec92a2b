package consensus

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

// Term is one term as leader, from the moment that the state machine holds all that was committed before it.
type Term struct {
	Number uint64

	node          *Node
	confirming    chan struct{} // held by the one caller that is asking the voters
	confirmedFrom time.Time     // a majority has confirmed the term since this time
}

// Leadership is what a server does while it leads.
type Leadership interface {
	// Begin makes the Term ready for use. It is called again if it fails.
	Begin(*Term) error
	// Lead runs until ctx ends, which it does with the Term.
	Lead(ctx context.Context, term *Term)
}

// Term returns nil unless this server may answer as the leader.
func (n *Node) Term() *Term {
	if t := n.term.Load(); t != nil && n.Elected() && n.CurrentTerm() == t.Number {
		return t
	}
	return nil
}

// RunTerms calls leadership for each term that this server leads, one at a time, until ctx ends.
func (n *Node) RunTerms(ctx context.Context, leadership Leadership) {
	var leading sync.WaitGroup
	endTerm := func() {}
	for ctx.Err() == nil {
		elected := false
		select {
		case elected = <-n.raft.LeaderCh():
		case <-ctx.Done():
		}
		endTerm()
		leading.Wait()
		if elected {
			during, cancel := context.WithCancel(ctx)
			endTerm = cancel
			leading.Go(func() { n.runTerm(during, leadership) })
		}
	}
	endTerm()
	leading.Wait()
}

func (n *Node) runTerm(ctx context.Context, leadership Leadership) {
	t := &Term{Number: n.CurrentTerm(), node: n, confirming: make(chan struct{}, 1)}
	for {
		err := n.beginTerm(t, leadership)
		if err == nil {
			break
		}
		n.logger.Warn("cannot begin the term as leader yet", "error", err)
		if !wake.Wait(ctx, nil, 100*time.Millisecond) {
			return
		}
	}
	n.term.Store(t)
	defer n.term.Store(nil)
	n.markCaughtUp()
	leadership.Lead(ctx, t)
}

func (n *Node) beginTerm(t *Term, leadership Leadership) error {
	if err := n.raft.Barrier(rpc.Patience).Error(); err != nil {
		return err
	}
	return leadership.Begin(t)
}

// Confirm returns nil once a majority of voters has shown, after the call began, that no later term has started.
// Raft's VerifyLeader would count non-voters, and replies that left earlier.
func (t *Term) Confirm(ctx context.Context) error {
	arrived := time.Now()
	select {
	case t.confirming <- struct{}{}:
		defer func() { <-t.confirming }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.confirmedFrom.After(arrived) {
		return nil
	}

	var pings sync.WaitGroup
	defer pings.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	started, servers := time.Now(), t.node.Servers()
	votes, voters := make(chan bool, len(servers)), 0
	for _, server := range servers {
		if server.Suffrage == raft.Voter {
			voters++
			pings.Go(func() { votes <- t.node.TermOf(ctx, string(server.ID)) == t.Number })
		}
	}
	for agreed, heard := 0, 0; heard < voters; heard++ {
		if <-votes {
			agreed++
		}
		if agreed > voters/2 {
			t.confirmedFrom = started
			return nil
		}
	}
	return errkind.ErrNotLeader
}

// TermOf returns 0 for a server that does not answer.
func (n *Node) TermOf(ctx context.Context, id string) uint64 {
	if id == n.ID() {
		return n.CurrentTerm()
	}
	return n.options.Peers.Ping(ctx, id).GetTerm()
}
