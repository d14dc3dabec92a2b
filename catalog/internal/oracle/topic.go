package oracle

import (
	"iter"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

// AnyState names the topic of all checks, whatever their status.
const AnyState = "any"

// Topic is a query whose result can be followed. Equal queries have equal Topics.
type Topic struct {
	Kind pb.TopicKind
	Name string
	// Health adds the checks to the entries.
	Health bool
}

// NewTopic returns the Topic for a name in any letter case.
func NewTopic(kind pb.TopicKind, name string, health bool) Topic {
	return Topic{Kind: kind, Name: Fold(name), Health: health}
}

// Proto gives the topic as a message.
func (t Topic) Proto() *pb.Topic { return &pb.Topic{Kind: t.Kind, Name: t.Name, Health: t.Health} }

// RepeatsNodeChecks reports whether each instance's entry has its node's checks beside its own.
func (t Topic) RepeatsNodeChecks() bool {
	return t.Kind == pb.TopicKind_TOPIC_SERVICE || t.Kind == pb.TopicKind_TOPIC_INSTANCES
}

// Key is that of the place's entry in any topic but that of names.
func (p InstanceRef) Key() string { return pair(p.Node, p.ServiceID) }

// Topics yields each topic that may have an entry for the place, with that entry's key.
func (p InstanceRef) Topics() iter.Seq2[Topic, string] {
	return func(yield func(Topic, string) bool) {
		k := p.Key()
		both := func(kind pb.TopicKind, name string) bool {
			return yield(Topic{kind, name, false}, k) && yield(Topic{kind, name, true}, k)
		}
		for _, state := range []string{AnyState, "passing", "warning", "critical"} {
			if !yield(Topic{pb.TopicKind_TOPIC_STATE, state, true}, k) {
				return
			}
		}
		if !both(pb.TopicKind_TOPIC_NODE, p.Node) || p.NodeID != "" && !both(pb.TopicKind_TOPIC_NODE, p.NodeID) {
			return
		}
		if p.ServiceID == "" {
			yield(Topic{Kind: pb.TopicKind_TOPIC_NODES}, k)
		} else if both(pb.TopicKind_TOPIC_SERVICE, Fold(p.ServiceName)) && both(pb.TopicKind_TOPIC_INSTANCES, "") {
			yield(Topic{Kind: pb.TopicKind_TOPIC_NAMES}, p.ServiceName)
		}
	}
}

// InstancesOf yields every place whose entry shows an item of an agent.
func (s *State) InstancesOf(agent pb.AgentID, key ItemKey) iter.Seq[InstanceRef] {
	return func(yield func(InstanceRef) bool) {
		node := s.NodeOf(agent)
		name, serviceID := Fold(node.GetName()), key.ID
		if key.Kind == pb.ItemKind_CHECK {
			check := s.checks.get(name, key.ID).check
			if check == nil {
				return
			}
			serviceID = check.ServiceId
		}
		own := s.services.get(name, serviceID)
		if node == nil || serviceID != "" && own == nil {
			return
		}
		if !yield(InstanceRef{name, node.Id, own.GetId(), own.GetName()}) || own != nil {
			return
		}
		for service := range s.services.values(name) {
			if !yield(InstanceRef{name, node.Id, service.Id, service.Name}) {
				return
			}
		}
	}
}

// TopicIndex is at least the index of the last change to a topic, and never 0.
func (s *State) TopicIndex(topic Topic) uint64 {
	index := s.changeIndex
	switch topic.Kind {
	case pb.TopicKind_TOPIC_SERVICE:
		index = s.names.get(topic.Name).index
	case pb.TopicKind_TOPIC_NODE:
		index = s.nodes.get(s.nodeNamed(topic.Name)).index
	case pb.TopicKind_TOPIC_NODES:
		index = s.nodesIndex
	}
	if index == 0 {
		// Remembering every name that ever was would have no bound.
		return max(s.removalIndex, 1)
	}
	return index
}

func (s *State) nodeNamed(nameOrID string) string {
	if s.nodes.get(nameOrID).node != nil {
		return nameOrID
	}
	return s.nodesByID.get(nameOrID)
}

// Keys lists the keys of a topic's entries.
func (s *State) Keys(topic Topic) []string {
	var keys []string
	add := func(node string, itself, services bool) {
		if itself {
			keys = append(keys, pair(node, ""))
		}
		if services {
			for id := range s.services.rows(node, "") {
				keys = append(keys, pair(node, id))
			}
		}
	}
	switch topic.Kind {
	case pb.TopicKind_TOPIC_SERVICE:
		for key := range s.instances.rows(topic.Name, "") {
			keys = append(keys, key)
		}
	case pb.TopicKind_TOPIC_NAMES:
		for name := range s.nameCounts.rows() {
			keys = append(keys, name)
		}
	case pb.TopicKind_TOPIC_NODE:
		if node := s.nodeNamed(topic.Name); node != "" {
			add(node, true, true)
		}
	default:
		for node := range s.nodes.rows() {
			add(node, topic.Kind != pb.TopicKind_TOPIC_INSTANCES, topic.Kind != pb.TopicKind_TOPIC_NODES)
		}
	}
	return keys
}

// AilingKeys lists, some twice, the keys in a topic of checks whose entries have one that is not passing.
func (s *State) AilingKeys() (keys []string) {
	for node, row := range s.nodes.rows() {
		failed := row.synced.GetFailedAt() != 0
		for check := range s.serviceChecks.values(node) {
			if failed || check.Status != pb.Status_PASSING || check.Expiry != nil || unrenewable(check) {
				keys = append(keys, pair(node, check.ServiceId))
			}
		}
	}
	for drain := range s.Drains() {
		keys = append(keys, pair(Fold(drain.Node), drain.ServiceId))
	}
	return keys
}

// Entry returns one entry of a topic, or nil if there is none under that key. The caller owns the
// entry and its list of checks, but not the records. Leases do not show in it, a failed node only in
// serfHealth, and it has all its checks even in a topic of one status: see Narrow.
func (s *State) Entry(topic Topic, entryKey string) *pb.Entry {
	if topic.Kind == pb.TopicKind_TOPIC_NAMES {
		return s.NameEntry(entryKey, nil)
	}
	name, serviceID := unpair(entryKey)
	row, service := s.nodes.get(name), s.services.get(name, serviceID)
	switch {
	case row.node == nil, serviceID != "" && service == nil,
		topic.Kind == pb.TopicKind_TOPIC_SERVICE && Fold(service.GetName()) != topic.Name,
		topic.Kind == pb.TopicKind_TOPIC_NODE && s.nodeNamed(topic.Name) != name:
		return nil
	}
	entry := &pb.Entry{Key: entryKey, Node: row.node, Service: service}
	if !topic.Health {
		return entry
	}
	if topic.RepeatsNodeChecks() {
		entry.Checks = s.appendChecks(nil, name, nil)
	}
	entry.Checks = s.appendChecks(entry.Checks, name, service)
	return entry
}

// appendChecks adds the checks of a service or, if that is nil, of the node itself.
func (s *State) appendChecks(checks []*pb.Check, node string, service *pb.Service) []*pb.Check {
	for check := range s.checksOf(node, service.GetId()) {
		if unrenewable(check) {
			check = WithStatus(check, pb.Status_CRITICAL, unrenewableOutput)
		}
		checks = append(checks, check)
	}
	if drain := s.drains.get(node, service.GetId()); DrainApplies(drain, service) {
		checks = append(checks, DrainCheck(drain))
	}
	return checks
}

// NameEntry returns the entry of a service's name as it would be without some of its instances, or nil if no other is left.
func (s *State) NameEntry(name string, without []*pb.Service) *pb.Entry {
	if s.nameCounts.get(name) <= len(without) {
		return nil
	}
	leftOut := map[string]int{}
	for _, instance := range without {
		for _, tag := range instance.Tags {
			leftOut[tag]++
		}
	}
	service := &pb.Service{Name: name}
	for tag, count := range s.tagCounts.rows(name, "") {
		if count > leftOut[tag] {
			service.Tags = append(service.Tags, tag)
		}
	}
	return &pb.Entry{Key: name, Service: service}
}

// Narrow drops the checks that a topic of one status does not list, and returns nil if none is left.
func (t Topic) Narrow(entry *pb.Entry) *pb.Entry {
	if t.Kind != pb.TopicKind_TOPIC_STATE || entry == nil {
		return entry
	}
	if t.Name != AnyState {
		entry.Checks = slices.DeleteFunc(entry.Checks, func(check *pb.Check) bool { return check.Status.Word() != t.Name })
	}
	if len(entry.Checks) == 0 {
		return nil
	}
	return entry
}
