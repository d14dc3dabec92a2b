package lease

import (
	"maps"
	"slices"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// Withdrawal says why an instance in the catalog must be left out of every answer.
type Withdrawal int

// The kinds of Withdrawal.
const (
	NotWithdrawn Withdrawal = iota
	Deregistered
	// Moved means that the agent has it under another name, address or port.
	Moved
)

// FailingCheck is one that its agent has as worse than passing. The catalog may show it better, or lack it.
type FailingCheck struct {
	ID string
	catalog.Summary
}

// NodeVerdict says whether an agent's node lives: its Status is passing or critical.
func (t *Table) NodeVerdict(now time.Duration, id pb.AgentID) Verdict {
	a := t.agents[id]
	switch {
	case a == nil:
		return Verdict{Unknown: true}
	case a.node.critical():
		return Verdict{Status: pb.Status_CRITICAL, Deadline: forever}
	case a.node.live(now, 0):
		return Verdict{Status: pb.Status_PASSING, Deadline: a.node.deadline, Near: a.node.near}
	default:
		t.stopAwaiting(now, a)
		return Verdict{Unknown: true}
	}
}

// Withdrawal compares an instance in the catalog with its agent's word.
func (t *Table) Withdrawal(node *pb.Node, service catalog.StoredService) Withdrawal {
	inv := t.confirmedInventory(node.AgentID())
	if inv == nil || len(t.withdrawn) == 0 {
		return NotWithdrawn
	}
	own, ofNode := inv.items[catalog.ServiceKey(service.ID)], inv.items[catalog.NodeKey]
	nodeMoved := ofNode != nil && ofNode.newest != catalog.SummarizeNode(node)
	switch {
	case own == nil && !nodeMoved:
		return NotWithdrawn
	case own != nil && own.newest == catalog.Summary{}:
		return Deregistered
	}
	stored := service.Decode()
	if own != nil && own.newest != catalog.SummarizeService(stored) || nodeMoved && stored.Address == "" {
		return Moved
	}
	return NotWithdrawn
}

// MaybeWithdrawn lists every service that may have a Withdrawal, and every node whose services may.
func (t *Table) MaybeWithdrawn() []Change { return slices.Collect(maps.Keys(t.withdrawn)) }

// AnyWithdrawn reports whether MaybeWithdrawn would list anything.
func (t *Table) AnyWithdrawn() bool { return len(t.withdrawn) > 0 }

// Failing lists, by ID, the checks of a service or, with no ID, of the node, that the catalog may show too well.
func (t *Table) Failing(id pb.AgentID, serviceID string) (checks []FailingCheck) {
	inv := t.confirmedInventory(id)
	if inv == nil || inv.failing[serviceID] == nil {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(inv.failing[serviceID])) {
		checks = append(checks, FailingCheck{id, inv.items[catalog.CheckKey(id)].newest})
	}
	return checks
}

func (t *Table) confirmedInventory(id pb.AgentID) *inventory {
	if a := t.agents[id]; a != nil && a.node.hasInventory() {
		return a.node.inventory
	}
	return nil
}
