package catalog

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

// Entry is one entry of a topic, made of stored records. Leases do not show in it, a failed node only in
// serfHealth, and it has all its checks even in a topic of one status: see Narrow. Its owner may change Checks.
type Entry struct {
	Key string
	// Node is nil in the topic of names.
	Node *pb.Node
	// NodeFailed says that the catalog records the node's failure.
	NodeFailed bool
	Service    StoredService
	Checks     []StoredCheck

	encodedNode encoded
	position    position
}

// Bookmark is where in a topic a listing goes on. The empty one is the start. It holds for this State and
// those that follow from it, though an entry that has changed since may have moved past it.
type Bookmark string

// Next is the place after the entry.
func (e *Entry) Next() Bookmark {
	if e.Node == nil {
		return Bookmark(e.Key + "\x00")
	}
	return Bookmark(binary.BigEndian.AppendUint64(nil, uint64(e.position+1)))
}

func (b Bookmark) position() position {
	var padded [8]byte
	copy(padded[:], b)
	return position(binary.BigEndian.Uint64(padded[:]))
}

// AppendTo adds the entry as an encoded pb.Entry. In a topic of checks it leaves out what only describes the node and the service.
func (e *Entry) AppendTo(to []byte, topic Topic) []byte {
	node, service := e.encodedNode, e.Service.encoded
	if topic.Kind == pb.TopicKind_TOPIC_STATE {
		var room [256]byte
		node = encoded(node.appendOnly(room[:0], nodeName, nodeMeta, nodeHolder))
		service = encoded(service.appendOnly(room[:0], itemID, itemName, serviceTags))
	}
	to = appendField(to, entryKey, e.Key)
	if node != "" {
		to = appendField(to, entryNode, node)
	}
	if service != "" {
		to = appendField(to, entryService, service)
	}
	for _, check := range e.Checks {
		to = appendField(to, entryCheck, check.encoded)
	}
	return to
}

// Entry returns one entry of a topic, or nil if there is none under that key.
func (s *State) Entry(topic Topic, key string) *Entry {
	if topic.Kind == pb.TopicKind_TOPIC_NAMES {
		return s.NameEntry(key, nil)
	}
	name, serviceID := unpair(key)
	n := s.named(name)
	of, service, found := n.owner(serviceID)
	switch {
	case !found,
		topic.Kind == pb.TopicKind_TOPIC_SERVICE && Fold(service.Name) != topic.Name,
		topic.Kind == pb.TopicKind_TOPIC_NODE && s.namedOrWithID(topic.Name) != n:
		return nil
	}
	return s.entry(topic, n, of)
}

// entry returns nil for a free slot, and for a node or a service in a topic that lists only the other.
func (s *State) entry(topic Topic, n *node, of owner) *Entry {
	service := n.serviceOf(of)
	if of == theNode && topic.RepeatsNodeChecks() || of != theNode && (service.ID == "" || topic.Kind == pb.TopicKind_TOPIC_NODES) {
		return nil
	}
	entry := &Entry{
		Key: pair(n.name, service.ID), Node: n.record, NodeFailed: n.synced.GetFailedAt() != 0, Service: service,
		encodedNode: n.encoded, position: n.position(of),
	}
	if !topic.Health {
		return entry
	}
	entry.Checks = make([]StoredCheck, 0, 2)
	if topic.RepeatsNodeChecks() {
		entry.Checks = s.appendShownChecks(entry.Checks, n, theNode, StoredService{})
	}
	entry.Checks = s.appendShownChecks(entry.Checks, n, of, service)
	return entry
}

func (s *State) appendShownChecks(checks []StoredCheck, n *node, of owner, service StoredService) []StoredCheck {
	checks = n.appendChecks(checks, of)
	for i, check := range checks {
		if check.unrenewable {
			checks[i] = check.WithStatus(pb.Status_CRITICAL, unrenewableOutput)
		}
	}
	if s.drains.len() == 0 {
		return checks
	}
	if drain := s.drains.get(pair(n.name, service.ID)); drain != nil && DrainApplies(drain, service.Decode()) {
		checks = append(checks, StoreCheck(DrainCheck(drain)))
	}
	return checks
}

// Entries yields a topic's entries from a bookmark on. Their order is this server's own.
func (s *State) Entries(topic Topic, from Bookmark) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		first := from.position()
		switch topic.Kind {
		case pb.TopicKind_TOPIC_NAMES:
			for name := range s.nameCounts.from(string(from)) {
				if !yield(s.NameEntry(name, nil)) {
					return
				}
			}
		case pb.TopicKind_TOPIC_SERVICE:
			for at := range s.names.get(topic.Name).instancesFrom(first) {
				if !yield(s.entry(topic, s.numbered(at.node()), at.owner())) {
					return
				}
			}
		case pb.TopicKind_TOPIC_NODE:
			s.eachOn(topic, s.namedOrWithID(topic.Name), first, yield)
		default:
			s.nodes.Ascend(first.node(), func(_ uint64, n *node) bool { return s.eachOn(topic, n, first, yield) })
		}
	}
}

// EntriesOn is Entries for those of one node, in any topic but that of names.
func (s *State) EntriesOn(topic Topic, node string, from Bookmark) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		n, first := s.named(node), from.position()
		switch {
		case topic.Kind == pb.TopicKind_TOPIC_SERVICE:
			for at := range s.names.get(topic.Name).instancesFrom(max(first, n.position(theNode))) {
				if at.node() != n.number || !yield(s.entry(topic, n, at.owner())) {
					return
				}
			}
		case topic.Kind != pb.TopicKind_TOPIC_NODE || s.namedOrWithID(topic.Name) == n:
			s.eachOn(topic, n, first, yield)
		}
	}
}

// eachOn reports whether yield wants more.
func (s *State) eachOn(topic Topic, n *node, first position, yield func(*Entry) bool) bool {
	if n == noNode || n.number < first.node() {
		return true
	}
	start, last := theNode, owner(n.services.slots())
	if n.number == first.node() {
		start = first.owner()
	}
	if topic.Kind == pb.TopicKind_TOPIC_NODES {
		last = theNode
	}
	for of := start; of <= last; of++ {
		if entry := s.entry(topic, n, of); entry != nil && !yield(entry) {
			return false
		}
	}
	return true
}

// AilingEntries is Entries for a topic of checks, less those whose checks surely all pass.
// doubtful lists the items of an agent that its leases may show otherwise than the catalog does.
func (s *State) AilingEntries(topic Topic, from Bookmark, doubtful func(pb.AgentID) []ItemKey) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		first := from.position()
		s.nodes.Ascend(first.node(), func(_ uint64, n *node) bool {
			var doubted []ItemKey
			if n.synced != nil {
				doubted = doubtful(n.record.AgentID())
			}
			if n.synced.GetFailedAt() != 0 || slices.Contains(doubted, NodeKey) {
				return s.eachOn(topic, n, first, yield)
			}
			for _, of := range s.ailingOwners(n, doubted) {
				if n.position(of) >= first && !yield(s.entry(topic, n, of)) {
					return false
				}
			}
			return true
		})
	}
}

// ailingOwners lists them in order.
func (s *State) ailingOwners(n *node, doubted []ItemKey) (owners []owner) {
	for drain := range s.DrainsOn(n.name) {
		doubted = append(doubted, ServiceKey(drain.ServiceId))
	}
	for _, key := range doubted {
		if of, _, found := n.ownerOf(key); found {
			owners = append(owners, of)
		}
	}
	for _, owned := range n.ailing.list {
		owners = append(owners, owner(owned>>32))
	}
	slices.Sort(owners)
	return slices.Compact(owners)
}

// Narrow drops the checks that a topic of one status does not list, and returns nil if none is left.
func (t Topic) Narrow(entry *Entry) *Entry {
	if t.Kind != pb.TopicKind_TOPIC_STATE || entry == nil {
		return entry
	}
	if t.Name != AnyState {
		entry.Checks = slices.DeleteFunc(entry.Checks, func(check StoredCheck) bool { return check.Status.Word() != t.Name })
	}
	if len(entry.Checks) == 0 {
		return nil
	}
	return entry
}
