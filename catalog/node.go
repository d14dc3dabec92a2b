package catalog

import (
	"iter"
	"slices"
	"strings"

	"github.com/muster-registry/muster/internal/pb"
)

// node is a node with all that is on it. Only the Txn that copied it may change it.
type node struct {
	// number orders the nodes. It is not stored, and differs between servers.
	number  uint64
	name    string // folded
	record  *pb.Node
	encoded encoded
	synced  *pb.AgentSyncState // nil on an external node
	index   uint64             // of the last change to the node or anything on it

	services, checks items
	// byOwner holds each check's owner in the upper half of a number, and its slot in the lower. ailing is the part of it that ails.
	byOwner, ailing shared[uint64]
	// The sums of the hashes that Held and Summaries list.
	digest, inventoryDigest uint64

	generation uint64 // of the Txn that copied it
}

// noNode is what a lookup finds in place of a node that does not exist.
var noNode = &node{}

// owner is what a check belongs to, and an entry is about: the node itself, or the service in the slot before.
type owner uint32

const theNode owner = 0

func (s slot) owner() owner { return owner(s) + 1 }

func (o owner) with(check slot) uint64 { return uint64(o)<<32 | uint64(check) }

// owner finds a service or, with no ID, the node itself.
func (n *node) owner(serviceID string) (_ owner, _ StoredService, found bool) {
	if serviceID == "" {
		return theNode, StoredService{}, n != noNode
	}
	s, saved := n.services.find(serviceID)
	return s.owner(), storedService(saved), saved != ""
}

func (n *node) serviceOf(o owner) StoredService {
	if o == theNode {
		return StoredService{}
	}
	return storedService(n.services.at(slot(o - 1)))
}

func (n *node) service(id string) StoredService {
	_, saved := n.services.find(id)
	return storedService(saved)
}

func (n *node) check(id string) StoredCheck {
	_, saved := n.checks.find(id)
	return storedCheck(saved)
}

func (n *node) allServices() iter.Seq[StoredService] {
	return func(yield func(StoredService) bool) {
		for _, saved := range n.services.all() {
			if !yield(storedService(saved)) {
				return
			}
		}
	}
}

func (n *node) allChecks() iter.Seq[StoredCheck] {
	return func(yield func(StoredCheck) bool) {
		for _, saved := range n.checks.all() {
			if !yield(storedCheck(saved)) {
				return
			}
		}
	}
}

// appendChecks adds an owner's checks, in the order of their IDs.
func (n *node) appendChecks(checks []StoredCheck, of owner) []StoredCheck {
	before := len(checks)
	start, _ := slices.BinarySearch(n.byOwner.list, of.with(0))
	for _, owned := range n.byOwner.list[start:] {
		if owner(owned>>32) != of {
			break
		}
		checks = append(checks, storedCheck(n.checks.at(slot(owned))))
	}
	slices.SortFunc(checks[before:], func(a, b StoredCheck) int { return strings.Compare(a.ID, b.ID) })
	return checks
}

// setRecord is for a node that is being changed, as are the methods below.
func (n *node) setRecord(record *pb.Node) {
	n.digest += HashNode(record) - HashNode(n.record)
	n.inventoryDigest += SummarizeNode(record).Hash(NodeKey) - SummarizeNode(n.record).Hash(NodeKey)
	n.record, n.encoded = record, encode(record)
}

// setService replaces a service, whose old record is in a slot. Either record may be nil. It returns the slot that it used.
func (n *node) setService(s slot, old, service *pb.Service) slot {
	switch {
	case service == nil:
		n.services.remove(old.Id)
	case old == nil:
		return n.addService(encode(&pb.SavedService{Service: service}), service)
	default:
		n.services.set(s, encode(&pb.SavedService{Service: service}))
	}
	n.countService(old, minus)
	n.countService(service, plus)
	return s
}

func (n *node) addService(saved encoded, service *pb.Service) slot {
	n.countService(service, plus)
	return n.services.add(service.Id, saved)
}

// setCheck is like setService. A check does not change its owner.
func (n *node) setCheck(of owner, s slot, old *pb.Check, saved *pb.SavedCheck) StoredCheck {
	if old != nil && storedCheck(n.checks.at(s)).ailing() {
		deleteSorted(&n.ailing, of.with(s))
	}
	n.countCheck(old, minus)
	if saved == nil {
		deleteSorted(&n.byOwner, of.with(s))
		n.checks.remove(old.Id)
		return StoredCheck{}
	}

	record := encode(saved)
	stored := storedCheck(record)
	if old == nil {
		n.addCheck(of, record, saved.Check, stored.ailing())
		return stored
	}
	n.checks.set(s, record)
	n.countCheck(saved.Check, plus)
	if stored.ailing() {
		insertSorted(&n.ailing, of.with(s))
	}
	return stored
}

func (n *node) addCheck(of owner, saved encoded, check *pb.Check, ailing bool) {
	owned := of.with(n.checks.add(check.Id, saved))
	insertSorted(&n.byOwner, owned)
	n.countCheck(check, plus)
	if ailing {
		insertSorted(&n.ailing, owned)
	}
}

func insertSorted(set *shared[uint64], value uint64) {
	place, _ := slices.BinarySearch(set.list, value)
	set.insert(place, value)
}

func deleteSorted(set *shared[uint64], value uint64) {
	place, _ := slices.BinarySearch(set.list, value)
	set.delete(place)
}

// The signs with which a hash enters a sum, which wraps.
const plus, minus = uint64(1), ^uint64(0)

// countService leaves out what no agent will ask for, as countCheck does.
func (n *node) countService(service *pb.Service, sign uint64) {
	if key := ServiceKey(service.GetId()); service != nil && n.synced != nil && !key.builtIn() {
		n.digest += sign * HashService(service)
		n.inventoryDigest += sign * SummarizeService(service).Hash(key)
	}
}

func (n *node) countCheck(check *pb.Check, sign uint64) {
	if key := CheckKey(check.GetId()); check != nil && n.synced != nil && !key.builtIn() {
		n.digest += sign * HashCheck(check)
		n.inventoryDigest += sign * SummarizeCheck(check).Hash(key)
	}
}

func (n *node) seal() {
	n.services.seal()
	n.checks.seal()
	n.byOwner.seal()
	n.ailing.seal()
}
