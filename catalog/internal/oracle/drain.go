package oracle

import (
	"cmp"
	"iter"
	"strings"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// A drain shows as a critical check with this ID, followed for an instance by a colon and the instance's ID.
	drainCheckID = "_drain"
	// MaxDrains bounds them, since nothing but an undo removes one.
	MaxDrains = 10_000
)

// IsDrainCheck reports whether a check stands for a drain.
func IsDrainCheck(id string) bool {
	return id == drainCheckID || strings.HasPrefix(id, drainCheckID+":")
}

// Drain finds the drain of an instance or, with no service ID, of a node.
func (s *State) Drain(node, serviceID string) *pb.Drain {
	return s.drains.get(Fold(node), serviceID)
}

// Drains yields every drain, by node.
func (s *State) Drains() iter.Seq[*pb.Drain] {
	return func(yield func(*pb.Drain) bool) {
		for node := range s.drains.byName.values() {
			for drain := range node.values() {
				if !yield(drain) {
					return
				}
			}
		}
	}
}

// DrainsOn yields the drains of a node and of its instances.
func (s *State) DrainsOn(node string) iter.Seq[*pb.Drain] { return s.drains.values(Fold(node)) }

// DrainApplies reports whether a drain on a node is for a service or, if that is nil, for the node itself.
// Another service may have taken over the ID, and whoever drained the old one had no say over it.
func DrainApplies(drain *pb.Drain, service *pb.Service) bool {
	return drain != nil && drain.ServiceId == service.GetId() && Fold(drain.ServiceName) == Fold(service.GetName())
}

// NodesWith lists the nodes that have an instance of a service under an ID.
func (s *State) NodesWith(service, id string) (nodes []string) {
	for key := range s.instances.rows(Fold(service), "") {
		if node, serviceID := unpair(key); serviceID == id {
			nodes = append(nodes, s.Node(node).Name)
		}
	}
	return nodes
}

// ValidateDrain is like ValidateNode.
func ValidateDrain(d *pb.Drain) error {
	if (d.GetServiceName() == "") != (d.GetServiceId() == "") || d.GetNode() == "" && d.GetServiceId() == "" {
		return errkind.Invalidf("name a Node, or a Service and a ServiceID")
	}
	return validText("Reason", d.Reason, MaxTagBytes)
}

// DrainCheck is the check that stands for a drain.
func DrainCheck(drain *pb.Drain) *pb.Check {
	check := &pb.Check{
		Id: drainCheckID, Name: "Drained", ServiceId: drain.ServiceId, Status: pb.Status_CRITICAL, Type: pb.CheckType_MAINTENANCE,
		Notes: drain.Reason, Output: cmp.Or(drain.Reason, "Drained, and no reason was given"), CreateIndex: drain.Index, ModifyIndex: drain.Index,
	}
	if drain.ServiceId != "" {
		check.Id += ":" + drain.ServiceId
	}
	return check
}

func (t *Txn) changeDrain(change *pb.DrainChange) error {
	drain := change.Drain
	node := Fold(drain.Node)
	switch {
	case change.Undo:
		t.drains.remove(node, drain.ServiceId)
	case t.drains.get(node, drain.ServiceId) == nil && t.drains.size >= MaxDrains:
		return errkind.Invalidf("there are %d drains, which is the limit; undo those that are no longer needed", MaxDrains)
	default:
		drain.Time, drain.Index = t.time, t.Index
		t.drains.set(node, drain.ServiceId, drain)
	}
	if service := t.Service(node, drain.ServiceId); service != nil || drain.ServiceId == "" && t.Node(node) != nil {
		t.touch(node, service)
	}
	if agent := t.Node(node).AgentID(); agent != "" {
		t.changes.Disturbed = append(t.changes.Disturbed, agent)
	}
	return nil
}
