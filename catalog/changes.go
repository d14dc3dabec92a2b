package catalog

import (
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

// Changes is what a Txn did, for those who follow the catalog.
type Changes struct {
	Instances []InstanceChange
	// Names lists the service names that came or went, or gained or lost a tag.
	Names []string
	// Checks, Items and Agents cover only the nodes of agents, in the order of the changes.
	Checks []CheckChange
	Items  []ItemChange
	Agents []AgentChange
	// Disturbed lists the agents whose node changed in a way that they did not ask for, or whose drains did.
	Disturbed []pb.AgentID
	// Keys, Sessions and LockDelays name those that came, changed or went. The last are named by their keys.
	Keys, Sessions, LockDelays []string
}

func (c *Changes) makeRoom(edits int) {
	c.Instances, c.Checks, c.Items = slices.Grow(c.Instances, edits/2), slices.Grow(c.Checks, edits/2), slices.Grow(c.Items, edits)
}

// InstanceRef is a service instance or, with no service, a node with all that is on it.
type InstanceRef struct {
	// Node is the record as it was at the time. A change of its name or ID gives references under both.
	Node                   *pb.Node
	ServiceID, ServiceName string
}

// Key is that of the entry of the instance, or of the node itself, in any topic but that of names.
func (r InstanceRef) Key() string { return pair(Fold(r.Node.Name), r.ServiceID) }

// Extent says how much of an instance or a node a change is about.
type Extent bool

// The extents. A topic without health need not hear of ChecksOnly.
const (
	ChecksOnly Extent = false
	Listing    Extent = true
)

// InstanceChange says that the entries of an instance or a node may differ.
type InstanceChange struct {
	InstanceRef
	Extent Extent
}

// CheckChange gives a check's new record, which is zero if it was removed.
type CheckChange struct {
	Agent pb.AgentID
	ID    string
	Check StoredCheck
}

// ItemChange says that an item has a new Summary.
type ItemChange struct {
	Agent   pb.AgentID
	Key     ItemKey
	Was, Is Summary
	// Batch is the agent's batch that made the change, or 0.
	Batch uint64
}

// AgentChange says that an agent gained or lost its node.
type AgentChange struct {
	Agent   pb.AgentID
	Present bool
}

// Size is about the number of items that those who follow the catalog must go through for the changes so far.
func (t *Txn) Size() int { return t.size + len(t.changes.Instances) + len(t.changes.Items) }

// touch records a change to a service or, with no ID, to the node itself.
func (t *Txn) touch(n *node, serviceID, serviceName string, extent Extent) {
	n.index, t.changeIndex = t.Index, t.Index
	ref := InstanceRef{n.record, serviceID, serviceName}
	if last := len(t.changes.Instances) - 1; last >= 0 && t.changes.Instances[last].InstanceRef == ref {
		t.changes.Instances[last].Extent = t.changes.Instances[last].Extent || extent
	} else {
		t.changes.Instances = append(t.changes.Instances, InstanceChange{ref, extent})
	}
	if serviceID == "" {
		t.wholeNodes[n.number] = struct{}{}
	} else {
		t.touchName(serviceName)
	}
}

// finishEntry moves the indexes of the services on the nodes that changed as a whole: once, however many changes there were.
func (t *Txn) finishEntry() {
	for number := range t.wholeNodes {
		for service := range t.numbered(number).allServices() {
			t.touchName(service.Name)
			t.size++
		}
	}
	clear(t.wholeNodes)
}

func (t *Txn) checkChanged(n *node, service StoredService, id string, now StoredCheck) {
	t.touch(n, service.ID, service.Name, ChecksOnly)
	if now.ID == "" || now.Status == pb.Status_CRITICAL {
		t.endSessionsTiedTo(n, id)
	}
	if agent := n.record.AgentID(); agent != "" {
		t.changes.Checks = append(t.changes.Checks, CheckChange{agent, id, now})
	}
}

func (t *Txn) itemChanged(n *node, key ItemKey, was, is Summary) {
	if agent := n.record.AgentID(); agent != "" && was != is && !key.builtIn() {
		t.changes.Items = append(t.changes.Items, ItemChange{agent, key, was, is, t.batch})
	}
}
