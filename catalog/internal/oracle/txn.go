package oracle

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// Txn builds the next State. It keeps the records that it is given, which must not be used again.
type Txn struct {
	State
	changes Changes
	// The current entry's time, and its batch if it is an agent's.
	time  int64
	batch uint64
	// The nodes whose own record or checks changed in the current entry. All their services change with them.
	wholeNodes map[string]struct{}
}

// Changes is what a Txn did, for those who follow the catalog.
type Changes struct {
	Instances []InstanceRef
	// Checks, Items and Agents cover only the nodes of agents, in the order of the changes.
	Checks []CheckChange
	Items  []ItemChange
	Agents []AgentChange
	// Disturbed lists the agents whose node changed in a way that they did not ask for, or whose drains did.
	Disturbed []pb.AgentID
}

// InstanceRef is a service instance or, with no service, a node itself.
type InstanceRef struct {
	// Node is folded.
	Node, NodeID           string
	ServiceID, ServiceName string
}

// CheckChange gives a check's new record, or nil if it was removed.
type CheckChange struct {
	Agent pb.AgentID
	ID    string
	Check *pb.Check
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

// Begin starts the next State. It must not be called concurrently on one State.
func (s *State) Begin() *Txn {
	return &Txn{State: s.fork(), wholeNodes: map[string]struct{}{}}
}

// Commit ends the Txn.
func (t *Txn) Commit() (*State, Changes) {
	state := t.State
	return &state, t.changes
}

// touch records a change to a service or one of its checks or, if service is nil, to the node itself.
func (t *Txn) touch(node string, service *pb.Service) {
	row := t.nodes.get(node)
	if row.index != t.Index {
		row.index = t.Index
		t.nodes.set(node, row)
	}
	t.changeIndex = t.Index
	place := InstanceRef{Node: node, NodeID: row.node.Id, ServiceID: service.GetId(), ServiceName: service.GetName()}
	if places := t.changes.Instances; len(places) == 0 || places[len(places)-1] != place {
		t.changes.Instances = append(t.changes.Instances, place)
	}
	if service == nil {
		t.wholeNodes[node] = struct{}{}
	} else if name := Fold(service.Name); t.names.get(name).index != t.Index {
		t.names.set(name, nameRow{t.Index, service})
	}
}

// finishEntry spreads changes to whole nodes over their services: once, however many there were.
func (t *Txn) finishEntry() {
	for node := range t.wholeNodes {
		for service := range t.services.values(node) {
			t.touch(node, service)
		}
	}
	clear(t.wholeNodes)
}

func (t *Txn) putNode(node *pb.Node) {
	name := Fold(node.Name)
	row := t.nodes.get(name)
	node.CreateIndex, node.ModifyIndex = row.node.GetCreateIndex(), row.node.GetModifyIndex()
	if proto.Equal(node, row.node) {
		return
	}
	t.stamp(&node.CreateIndex, &node.ModifyIndex)
	if id := row.node.GetId(); id != "" && id != node.Id {
		// The topic of its old ID is emptied.
		t.touch(name, nil)
		for service := range t.services.values(name) {
			t.touch(name, service)
		}
		t.removalIndex = t.Index
	}
	t.storeNode(node)
}

func (t *Txn) storeNode(node *pb.Node) {
	name := Fold(node.Name)
	row := t.nodes.get(name)
	if row.node == nil && node.Holder != "" {
		row.synced = &pb.AgentSyncState{}
		t.nodesByAgent.set(node.Holder, name)
		t.changes.Agents = append(t.changes.Agents, AgentChange{node.AgentID(), true})
	}
	t.nodesByID.remove(row.node.GetId())
	if node.Id != "" {
		t.nodesByID.set(node.Id, name)
	}
	was := SummarizeNode(row.node)
	row.node = node
	t.nodes.set(name, row)
	t.itemChanged(name, NodeKey, was, SummarizeNode(node))
	t.nodesIndex = t.Index
	t.touch(name, nil)
}

func (t *Txn) removeNode(name string) {
	node := t.nodes.get(name).node
	if node == nil {
		return
	}
	for _, service := range slices.Collect(t.services.values(name)) {
		t.removeService(name, service.Id)
	}
	for _, check := range slices.Collect(t.Checks(name)) {
		t.removeCheck(name, check.Id)
	}
	t.touch(name, nil)
	t.itemChanged(name, NodeKey, SummarizeNode(node), Summary{})
	t.nodes.remove(name)
	t.nodesByID.remove(node.Id)
	t.nodesIndex, t.removalIndex = t.Index, t.Index
	if node.Holder != "" {
		t.nodesByAgent.remove(node.Holder)
		t.changes.Agents = append(t.changes.Agents, AgentChange{node.AgentID(), false})
	}
}

// editSyncState changes a copy of the synced of a node, if it has one.
func (t *Txn) editSyncState(node string, edit func(*pb.AgentSyncState)) {
	if row := t.nodes.get(node); row.synced != nil {
		old := row.synced
		row.synced = &pb.AgentSyncState{
			LastBatch: old.LastBatch, Refusals: old.Refusals, HighestVersion: old.HighestVersion,
			Disturbed: old.Disturbed, FailedAt: old.FailedAt,
		}
		edit(row.synced)
		t.nodes.set(node, row)
	}
}

// disturb tells a node's agent to compare its state with the catalog's.
func (t *Txn) disturb(node string) {
	t.editSyncState(node, func(synced *pb.AgentSyncState) {
		synced.Disturbed = t.Index
		t.changes.Disturbed = append(t.changes.Disturbed, t.nodes.get(node).node.AgentID())
	})
}

func (t *Txn) putService(node string, service *pb.Service) {
	old := t.services.get(node, service.Id)
	service.CreateIndex, service.ModifyIndex = old.GetCreateIndex(), old.GetModifyIndex()
	if proto.Equal(service, old) {
		return
	}
	t.stamp(&service.CreateIndex, &service.ModifyIndex)
	if old != nil {
		t.unlist(node, old)
	}
	share(service, t.names.get(Fold(service.Name)).sample)
	t.services.set(node, service.Id, service)
	t.list(node, service)
	t.touch(node, service)
	t.itemChanged(node, ServiceKey(service.Id), SummarizeService(old), SummarizeService(service))
	if old != nil {
		t.forgetIfEmpty(old.Name)
	}
}

// list puts a service into the indexes by name.
func (t *Txn) list(node string, service *pb.Service) {
	t.instances.set(Fold(service.Name), pair(node, service.Id), struct{}{})
	t.countService(service, +1)
}

// share makes a new instance use a sibling's memory for what they have in common. Even a map of one pair takes 350 bytes.
func share(service, sibling *pb.Service) {
	if sibling.GetName() != service.Name {
		return
	}
	service.Name = sibling.Name
	if slices.Equal(service.Tags, sibling.Tags) {
		service.Tags = sibling.Tags
	}
	if maps.Equal(service.Meta, sibling.Meta) {
		service.Meta = sibling.Meta
	}
}

func (t *Txn) removeService(node, id string) {
	service := t.services.get(node, id)
	if service == nil {
		return
	}
	for _, check := range slices.Collect(t.checksOf(node, id)) {
		t.removeCheck(node, check.Id)
	}
	t.services.remove(node, id)
	t.unlist(node, service)
	t.itemChanged(node, ServiceKey(id), SummarizeService(service), Summary{})
	t.forgetIfEmpty(service.Name)
}

// unlist takes a service out of the indexes by name.
func (t *Txn) unlist(node string, service *pb.Service) {
	t.touch(node, service)
	t.instances.remove(Fold(service.Name), pair(node, service.Id))
	t.countService(service, -1)
}

// forgetIfEmpty drops the index of a service name that has no instance left.
func (t *Txn) forgetIfEmpty(serviceName string) {
	if name := Fold(serviceName); t.instances.count(name) == 0 {
		t.names.remove(name)
		t.removalIndex = t.Index
	}
}

func (t *Txn) countService(service *pb.Service, delta int) {
	if n := t.nameCounts.get(service.Name) + delta; n > 0 {
		t.nameCounts.set(service.Name, n)
	} else {
		t.nameCounts.remove(service.Name)
	}
	for _, tag := range service.Tags {
		if n := t.tagCounts.get(service.Name, tag) + delta; n > 0 {
			t.tagCounts.set(service.Name, tag, n)
		} else {
			t.tagCounts.remove(service.Name, tag)
		}
	}
}

// putCheck ignores a check whose service does not exist.
func (t *Txn) putCheck(node string, check *pb.Check) {
	if check.ServiceId != "" && t.services.get(node, check.ServiceId) == nil {
		return
	}
	old := t.checks.get(node, check.Id)
	check.CreateIndex, check.ModifyIndex = old.check.GetCreateIndex(), old.check.GetModifyIndex()
	if check.Status == old.check.GetStatus() && proto.Equal(check, old.check) {
		return
	}
	t.stamp(&check.CreateIndex, &check.ModifyIndex)
	if old.check != nil && old.check.ServiceId != check.ServiceId {
		t.removeCheck(node, check.Id)
		old = checkRow{}
	}
	t.storeCheck(node, checkRow{check, extended(old.history, t.time, check)})
	t.itemChanged(node, CheckKey(check.Id), SummarizeCheck(old.check), SummarizeCheck(check))
}

func (t *Txn) storeCheck(node string, row checkRow) {
	t.checkChanged(node, t.setCheck(node, row), row.check.Id, row.check)
}

// setCheck returns the check's service, if it has one.
func (t *Txn) setCheck(node string, row checkRow) *pb.Service {
	check := row.check
	service := t.services.get(node, check.ServiceId)
	if service != nil {
		check.ServiceId = service.Id // one string for both
	}
	t.checks.set(node, check.Id, row)
	t.serviceChecks.set(node, pair(check.ServiceId, check.Id), check)
	return service
}

func (t *Txn) removeCheck(node, id string) {
	check := t.checks.get(node, id).check
	if check == nil {
		return
	}
	t.checks.remove(node, id)
	t.serviceChecks.remove(node, pair(check.ServiceId, id))
	t.checkChanged(node, t.services.get(node, check.ServiceId), id, nil)
	t.itemChanged(node, CheckKey(id), SummarizeCheck(check), Summary{})
}

func (t *Txn) checkChanged(node string, service *pb.Service, id string, now *pb.Check) {
	t.touch(node, service)
	if agent := t.nodes.get(node).node.AgentID(); agent != "" {
		t.changes.Checks = append(t.changes.Checks, CheckChange{agent, id, now})
	}
}

func (t *Txn) itemChanged(node string, key ItemKey, was, is Summary) {
	if was == is || key.builtIn() {
		return
	}
	if agent := t.nodes.get(node).node.AgentID(); agent != "" {
		t.changes.Items = append(t.changes.Items, ItemChange{agent, key, was, is, t.batch})
	}
}

// stamp dates a record that is about to be stored.
func (t *Txn) stamp(createIndex, modifyIndex *uint64) {
	*modifyIndex = t.Index
	if *createIndex == 0 {
		*createIndex = t.Index
	}
}
