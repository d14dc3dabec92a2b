// Package oracle holds the replicated records and their indexes. It is pure: a State never
// changes, and a Txn turns one into the next by applying Raft entries.
package oracle

import (
	"iter"
	"strings"

	"github.com/muster-registry/muster/internal/pb"
)

// The records that the catalog keeps for an agent's node by itself, under the names that Consul's clients look for.
const (
	SerfCheckID       = "serfHealth"
	ServerServiceName = "consul"
)

// State is the catalog after one Raft entry. It is safe for concurrent use, and so are its records.
type State struct {
	// Index is that of the last entry applied.
	Index uint64
	// Epoch tells this catalog's history from any other's. It is 0 until the first leader sets it.
	Epoch uint64
	// ACLIndex is that of the last change to a token, role or policy.
	ACLIndex uint64
	// BootstrapIndex is that of the entry that made the first management token.
	BootstrapIndex uint64
	Level          Level

	// The last change to any node, service or check; to a node; and the last removal of a node or a service name.
	changeIndex, nodesIndex, removalIndex uint64

	// Node names, and the service names marked "folded", are in lower case.
	nodes         table[nodeRow]      // node
	nodesByID     table[string]       // node ID
	nodesByAgent  table[string]       // agent ID
	services      groups[*pb.Service] // node, service ID
	checks        groups[checkRow]    // node, check ID
	serviceChecks groups[*pb.Check]   // node, pair of service ID or "" and check ID
	instances     groups[struct{}]    // folded service name, pair of node and service ID
	names         table[nameRow]      // folded service name
	nameCounts    table[int]          // service name
	tagCounts     groups[int]         // service name, tag
	drains        groups[*pb.Drain]   // node, service ID or ""

	tokens         table[*pb.Token] // accessor
	tokensBySecret table[*pb.Token]
	policies       namedTable[*pb.Policy]
	roles          namedTable[*pb.Role]
	aclChanges     []aclChange // oldest first; not in snapshots
}

type nodeRow struct {
	node   *pb.Node
	synced *pb.AgentSyncState // nil on an external node
	index  uint64             // of the last change to the node or anything on it
}

type checkRow struct {
	check   *pb.Check
	history []transition
}

type nameRow struct {
	index uint64 // of the last change to any instance
	// sample is a recent instance. The next one shares what it can with it.
	sample *pb.Service
}

// New returns an empty catalog.
func New() *State {
	return &State{
		nodes: newTable[nodeRow](), nodesByID: newTable[string](), nodesByAgent: newTable[string](),
		services: newGroups[*pb.Service](), checks: newGroups[checkRow](), serviceChecks: newGroups[*pb.Check](),
		instances: newGroups[struct{}](), names: newTable[nameRow](),
		nameCounts: newTable[int](), tagCounts: newGroups[int](), drains: newGroups[*pb.Drain](),
		tokens: newTable[*pb.Token](), tokensBySecret: newTable[*pb.Token](),
		policies: newNamedTable[*pb.Policy](), roles: newNamedTable[*pb.Role](),
	}
}

func (s *State) fork() State {
	next := *s
	next.nodes, next.nodesByID, next.nodesByAgent = s.nodes.fork(), s.nodesByID.fork(), s.nodesByAgent.fork()
	next.services, next.checks, next.serviceChecks = s.services.fork(), s.checks.fork(), s.serviceChecks.fork()
	next.instances, next.names = s.instances.fork(), s.names.fork()
	next.nameCounts, next.tagCounts, next.drains = s.nameCounts.fork(), s.tagCounts.fork(), s.drains.fork()
	next.tokens, next.tokensBySecret = s.tokens.fork(), s.tokensBySecret.fork()
	next.policies, next.roles = s.policies.fork(), s.roles.fork()
	return next
}

// Fold gives the form in which node and service names are compared.
func Fold(name string) string { return strings.ToLower(name) }

// Node finds a node by name. Like every lookup here, it returns nil for what does not exist.
func (s *State) Node(name string) *pb.Node { return s.nodes.get(Fold(name)).node }

// NodeByID finds a node by its UUID.
func (s *State) NodeByID(id string) *pb.Node { return s.Node(s.nodesByID.get(Fold(id))) }

// NodeOf finds the node that an agent holds.
func (s *State) NodeOf(agent pb.AgentID) *pb.Node { return s.Node(s.nodesByAgent.get(string(agent))) }

// SyncState is what the catalog remembers of an agent, if the agent holds a node.
func (s *State) SyncState(agent pb.AgentID) *pb.AgentSyncState {
	return s.nodes.get(s.nodesByAgent.get(string(agent))).synced
}

// Agents yields the nodes that have an agent.
func (s *State) Agents() iter.Seq2[*pb.Node, *pb.AgentSyncState] {
	return func(yield func(*pb.Node, *pb.AgentSyncState) bool) {
		for row := range s.nodes.values() {
			if row.synced != nil && !yield(row.node, row.synced) {
				return
			}
		}
	}
}

// ItemCount is the number of services and checks on a node.
func (s *State) ItemCount(node string) int {
	return s.services.count(Fold(node)) + s.checks.count(Fold(node))
}

// Service finds a service on a node.
func (s *State) Service(node, id string) *pb.Service { return s.services.get(Fold(node), id) }

// Check finds a check on a node, as it was written: no lease or failed node shows in it.
func (s *State) Check(node, id string) *pb.Check { return s.checks.get(Fold(node), id).check }

// Checks yields the checks on a node.
func (s *State) Checks(node string) iter.Seq[*pb.Check] {
	return func(yield func(*pb.Check) bool) {
		for row := range s.checks.values(Fold(node)) {
			if !yield(row.check) {
				return
			}
		}
	}
}

// checksOf yields the checks of a service or, with no ID, of the node itself.
func (s *State) checksOf(node, serviceID string) iter.Seq[*pb.Check] {
	return valuesOf(s.serviceChecks.rows(node, pair(serviceID, "")))
}
