package links

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
)

// Stream is a link after its first message, which says who the agent is.
type Stream interface {
	Recv() (*pb.LinkUp, error)
	Send(*pb.LinkDown) error
}

// Serve takes an agent's leases, which it never refuses for load, and tells it of changes.
// It calls linked once it has them all, and returns when the stream fails.
func (h *Hub) Serve(stream Stream, agent pb.AgentID, hello *pb.LinkUp, linked func()) error {
	l := &link{hub: h, stream: stream, agent: agent, node: catalog.Fold(hello.Credential.Node)}
	// No change may leave before the answer to the hello, nor be missed after it.
	l.mu.Lock()
	stop := h.subscribe(agent, l)
	err := l.sendLocked(hello, false)
	l.mu.Unlock()
	if err == nil {
		err = l.receive(linked)
	}
	stop()
	sendErr := l.notifying.Wait()
	return cmp.Or(err, sendErr)
}

type link struct {
	hub    *Hub
	stream Stream
	agent  pb.AgentID
	node   string

	notifying errgroup.Group
	notified  atomic.Bool // one of notifying has yet to look for changes

	mu       sync.Mutex // held while sending
	sent     agentStatus
	drains   []*pb.Drain // those that were sent last
	received uint64      // the highest version that the agent has sent
}

// notify does not block. A server has a link for each agent, so none keeps a goroutine waiting for this.
func (l *link) notify() {
	if l.notified.Swap(true) {
		return
	}
	l.notifying.Go(func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.notified.Store(false)
		return l.sendLocked(nil, false) // if it fails, so does the stream
	})
}

func (l *link) receive(linked func()) error {
	var parts lease.Joiner
	askedForInventory := false
	for {
		up, err := l.stream.Recv()
		if err != nil {
			return err
		}
		if err := validLeases(up); err != nil {
			return err
		}
		whole, err := parts.Add(up)
		if err != nil {
			return err
		}
		wantsInventory := false
		if whole {
			wantsInventory = l.hub.leases.Receive(l.agent, up)
		}
		if up.Complete {
			linked()
		}
		// The messages that were already on their way do not match either, and must not ask for it again.
		ask := wantsInventory && !askedForInventory
		askedForInventory = ask || askedForInventory && !up.Node.GetComplete()
		if err := l.acknowledge(up, ask); err != nil {
			return err
		}
	}
}

func validLeases(up *pb.LinkUp) error {
	for _, given := range up.Leases {
		if given.Status.Word() == "" || len(given.Output) > catalog.MaxOutputBytes || len(given.CheckId) > lease.MaxCheckIDBytes {
			return errkind.Invalidf("the lease of check %.64q is malformed", given.CheckId)
		}
	}
	if node := up.Node; node != nil && !node.Partial && (node.Ttl < int64(lease.MinNodeTTL) || node.Ttl > int64(lease.MaxNodeTTL)) {
		return errkind.Invalidf("node_ttl is %v; it must be from %v to %v", time.Duration(node.Ttl), lease.MinNodeTTL, lease.MaxNodeTTL)
	}
	return nil
}

func (l *link) acknowledge(up *pb.LinkUp, wantsInventory bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sendLocked(up, wantsInventory)
}

// sendLocked acknowledges a message, with any change of status. With nil it sends only if there is a change.
func (l *link) sendLocked(acknowledged *pb.LinkUp, wantsInventory bool) error {
	// The catalog is read last, so that it has every ACL change that the status speaks of.
	next := agentStatus{cluster: l.hub.status.Load(), highestVersion: l.sent.highestVersion}
	state := l.hub.catalog.State()
	synced := state.SyncState(l.agent)
	var drains []*pb.Drain
	if next.cluster.Ready && synced != nil {
		next.registered, next.disturbed = true, synced.Disturbed
		drains = slices.Collect(state.DrainsOn(l.node))
	}
	if gossiped := l.hub.gossip.Named(l.node); gossiped.Status == member.Alive {
		next.gossipedAt = gossiped.Address
	}
	if acknowledged != nil {
		for _, given := range acknowledged.Leases {
			l.received = max(l.received, given.Version)
		}
		l.received = max(l.received, acknowledged.Node.GetVersion())
		// A version from an earlier run, which a peer may bring at any time, would hide every renewal below it.
		if highest := max(synced.GetHighestVersion(), l.hub.leases.Highest(l.agent)); highest > l.received {
			next.highestVersion = highest
		}
	}

	down := &pb.LinkDown{LoadAllowance: int64(l.hub.Allowance()), WantsInventory: wantsInventory}
	if next != l.sent || !slices.Equal(drains, l.drains) {
		down.Status = next.message(l.sent.cluster, state, drains)
		l.sent, l.drains = next, drains
	} else if acknowledged == nil {
		return nil
	}
	down.Clock = int64(l.hub.clock.Now())
	return l.stream.Send(down)
}
