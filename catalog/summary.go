package catalog

import (
	"iter"
	"strings"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// ItemKey names one of the things that an agent owns: its node, a service or a check.
type ItemKey struct {
	Kind pb.ItemKind
	ID   string
}

// NodeKey names the node itself.
var NodeKey = ItemKey{Kind: pb.ItemKind_NODE}

// ServiceKey names a service or, with no ID, the node, as a check's ServiceId does.
func ServiceKey(id string) ItemKey {
	if id == "" {
		return NodeKey
	}
	return ItemKey{pb.ItemKind_SERVICE, id}
}

// CheckKey names a check.
func CheckKey(id string) ItemKey { return ItemKey{pb.ItemKind_CHECK, id} }

// builtIn reports whether the catalog keeps an item by itself, so that the agent knows nothing of it.
func (k ItemKey) builtIn() bool {
	return k == CheckKey(SerfCheckID) || k == ServiceKey(ServerServiceName)
}

// Summary is as much of an item as decides whether an instance may be served. The zero Summary stands for no item.
type Summary struct {
	// Endpoint is a hash of where a node or a service is found.
	Endpoint uint64
	// The rest is for a check.
	ServiceID   string
	Status      pb.Status
	Maintenance bool
}

// SummarizeNode takes nil for no node, as SummarizeService and SummarizeCheck do. Agents and servers
// of different releases must agree on all three.
func SummarizeNode(n *pb.Node) Summary {
	if n == nil {
		return Summary{}
	}
	return Summary{Endpoint: make(fields, 0, 64).text(n.Address).hash()}
}

// SummarizeService is like SummarizeNode.
func SummarizeService(s *pb.Service) Summary {
	if s == nil {
		return Summary{}
	}
	f := make(fields, 0, 256).text(s.Name).text(s.Address).number(uint64(s.Port)).text(s.SocketPath)
	return Summary{Endpoint: f.addresses(s.TaggedAddresses).ports(s.Ports).hash()}
}

// SummarizeCheck is like SummarizeNode.
func SummarizeCheck(c *pb.Check) Summary {
	return Summary{ServiceID: c.GetServiceId(), Status: c.GetStatus(), Maintenance: c.GetType() == pb.CheckType_MAINTENANCE}
}

// Hash is what an item adds to the digest of an inventory. It is 0 for no item.
func (s Summary) Hash(key ItemKey) uint64 {
	if s == (Summary{}) {
		return 0
	}
	f := make(fields, 0, 256).number(uint64(key.Kind)).text(key.ID)
	return f.number(s.Endpoint).text(s.ServiceID).number(uint64(s.Status)).flag(s.Maintenance).hash()
}

// Proto gives a Summary and its key as a message.
func (s Summary) Proto(key ItemKey) *pb.ItemSummary {
	return &pb.ItemSummary{Kind: key.Kind, Id: key.ID, Endpoint: s.Endpoint, ServiceId: s.ServiceID, Status: s.Status, Maintenance: s.Maintenance}
}

// SummaryFromProto is the inverse of Summary.Proto.
func SummaryFromProto(m *pb.ItemSummary) (ItemKey, Summary) {
	return ItemKey{m.Kind, m.Id}, Summary{m.Endpoint, m.ServiceId, m.Status, m.Maintenance}
}

// ValidateSummary refuses what no agent's inventory holds.
func ValidateSummary(m *pb.ItemSummary) error {
	key, _ := SummaryFromProto(m)
	named := key.ID != "" && (key.Kind == pb.ItemKind_SERVICE || key.Kind == pb.ItemKind_CHECK)
	knownStatus := m.Status == pb.Status_STATUS_UNSET || m.Status.Word() != ""
	if key != NodeKey && !named || key.builtIn() || !knownStatus || max(len(m.Id), len(m.ServiceId)) > 2*MaxNameBytes {
		return errkind.Invalidf("the summary of item %.64q is malformed", m.Id)
	}
	return nil
}

// Summary describes one item on an agent's node.
func (s *State) Summary(agent pb.AgentID, key ItemKey) Summary {
	n := s.heldBy(agent)
	switch key.Kind {
	case pb.ItemKind_SERVICE:
		return n.service(key.ID).summary()
	case pb.ItemKind_CHECK:
		return n.check(key.ID).summary()
	default:
		return SummarizeNode(n.record)
	}
}

// Summaries yields every item on an agent's node that the agent itself should have.
func (s *State) Summaries(agent pb.AgentID) iter.Seq2[ItemKey, Summary] {
	return func(yield func(ItemKey, Summary) bool) {
		n := s.heldBy(agent)
		if n == noNode || !yield(NodeKey, SummarizeNode(n.record)) {
			return
		}
		for service := range n.allServices() {
			if key := ServiceKey(service.ID); !key.builtIn() && !yield(key, service.summary()) {
				return
			}
		}
		for check := range n.allChecks() {
			if key := CheckKey(check.ID); !key.builtIn() && !yield(key, check.summary()) {
				return
			}
		}
	}
}

// InventoryDigest is the sum of the hashes of the Summaries.
func (s *State) InventoryDigest(agent pb.AgentID) uint64 { return s.heldBy(agent).inventoryDigest }

// ItemChangesSince lists the items of an agent whose Summary differs from that in an older State, which may be of another history.
func (s *State) ItemChangesSince(old *State, agent pb.AgentID) (changes []ItemChange) {
	before, after := old.heldBy(agent), s.heldBy(agent)
	compare := func(key ItemKey) {
		if was, is := old.Summary(agent, key), s.Summary(agent, key); was != is && !key.builtIn() {
			changes = append(changes, ItemChange{Agent: agent, Key: key, Was: was, Is: is})
		}
	}
	compare(NodeKey)
	for id := range before.services.differing(&after.services) {
		compare(ServiceKey(strings.Clone(id)))
	}
	for id := range before.checks.differing(&after.checks) {
		compare(CheckKey(strings.Clone(id)))
	}
	return changes
}
