// Package links serves the stream that each agent keeps to a server. Leases come up it, and the cluster's status goes down.
package links

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// Leases takes what agents send, as a liveness.Leases does.
type Leases interface {
	Receive(agent pb.AgentID, up *pb.LinkUp) (wantsInventory bool)
	Highest(agent pb.AgentID) uint64
}

// Hub is all of a server's links, and the status that they pass on.
type Hub struct {
	catalog *catalog.Current
	leases  Leases
	gossip  *member.Directory
	clock   clock.Clock
	queued  func() int

	status  atomic.Pointer[pb.ClusterStatus]
	changed wake.One

	mu    sync.Mutex
	links map[pb.AgentID]map[subscriber]struct{} // by agent
}

// subscriber is a link. Its notify does not block.
type subscriber interface{ notify() }

// NewHub returns a Hub that must be given a status before it serves. queued counts the agents that have yet to be let in.
func NewHub(current *catalog.Current, leases Leases, gossip *member.Directory, clock clock.Clock, queued func() int) *Hub {
	return &Hub{
		catalog: current, leases: leases, gossip: gossip, clock: clock, queued: queued,
		changed: wake.NewOne(), links: map[pb.AgentID]map[subscriber]struct{}{},
	}
}

// subscribe has a link notified of changes, until stop returns.
func (h *Hub) subscribe(agent pb.AgentID, link subscriber) (stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.links[agent] == nil {
		h.links[agent] = map[subscriber]struct{}{}
	}
	h.links[agent][link] = struct{}{}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.links[agent], link)
		if len(h.links[agent]) == 0 {
			delete(h.links, agent)
		}
	}
}

// Allowance goes by the agents that are linked or waiting to be.
func (h *Hub) Allowance() pacing.LoadAllowance {
	h.mu.Lock()
	linked := len(h.links)
	h.mu.Unlock()
	return pacing.AllowanceFor(linked + h.queued())
}

// Load is what a server must know of its links to judge leases.
func (h *Hub) Load() lease.Load { return lease.Load{Allowance: h.Allowance(), Queued: h.queued() > 0} }

// Notify has an agent's links look for a change to its node. It does not block.
func (h *Hub) Notify(agent pb.AgentID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for link := range h.links[agent] {
		link.notify()
	}
}

// NotifyAll has every link look for a change, a few at a time.
func (h *Hub) NotifyAll() { h.changed.Wake() }

// Broadcast carries out each NotifyAll, until ctx ends.
func (h *Hub) Broadcast(ctx context.Context) {
	for wake.Wait(ctx, h.changed, time.Hour) {
		h.mu.Lock()
		agents := slices.Collect(maps.Keys(h.links))
		h.mu.Unlock()
		for i, agent := range agents {
			if i > 0 && i%pacing.BroadcastTo == 0 && !wake.Wait(ctx, nil, pacing.BroadcastEvery) {
				return
			}
			h.Notify(agent)
		}
	}
}

// Publish passes on the part of the status that is the same for every agent, if it has changed.
// Only one goroutine may call it at a time, and the status must not be changed afterwards.
func (h *Hub) Publish(status *pb.ClusterStatus) {
	old := h.status.Load()
	if old != nil && proto.Equal(old, status) {
		return
	}
	h.status.Store(status)
	// In a large cluster the winner of an election is enough to tell of it. The others do with their next acknowledgements.
	if old == nil || h.Allowance() == 0 || !onlyAnothersElection(old, status) {
		h.NotifyAll()
	}
}

// onlyAnothersElection reports whether all that is new is an election which this server has not won.
func onlyAnothersElection(old, status *pb.ClusterStatus) bool {
	elected := proto.CloneOf(old)
	elected.Term, elected.Leader = status.Term, status.Leader
	return status.Leader != status.Server.Id && proto.Equal(elected, status)
}
