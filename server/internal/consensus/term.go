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

	started := time.Now()
	err := t.node.Majority(ctx, func(ctx context.Context, id string) bool { return t.node.TermOf(ctx, id) == t.Number })
	if err == nil {
		t.confirmedFrom = started
	}
	return err
}

// Majority asks all voters at once, this server included. It returns nil as soon as most agree, and ends the other questions.
func (n *Node) Majority(ctx context.Context, agrees func(ctx context.Context, id string) bool) error {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	voters := n.Voters()
	votes := make(chan bool, len(voters))
	for _, id := range voters {
		asking.Go(func() { votes <- agrees(ctx, id) })
	}
	for agreed, heard := 0, 0; heard < len(voters); heard++ {
		if <-votes {
			agreed++
		}
		if agreed > len(voters)/2 {
			return nil
		}
	}
	return errkind.ErrNotLeader
}

// Voters lists the IDs of the servers that vote.
func (n *Node) Voters() (ids []string) {
	for _, server := range configuration(n.raft) {
		if server.Suffrage == raft.Voter {
			ids = append(ids, string(server.ID))
		}
	}
	return ids
}

// TermOf returns 0 for a server that does not answer.
func (n *Node) TermOf(ctx context.Context, id string) uint64 {
	if id == n.ID() {
		return n.CurrentTerm()
	}
	return n.options.Peers.Ping(ctx, id).GetTerm()
}
