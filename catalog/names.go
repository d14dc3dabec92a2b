package catalog

import (
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/muster-registry/muster/internal/pb"
)

// position orders the entries of a topic: a node's number, and then an owner.
type position uint64

// ownerBits has room for many times the services that a node may have.
const ownerBits = 24

func (n *node) position(o owner) position { return position(n.number<<ownerBits | uint64(o)) }

func (p position) node() uint64 { return uint64(p) >> ownerBits }
func (p position) owner() owner { return owner(p & (1<<ownerBits - 1)) }

// nameRow is the index of one folded service name.
type nameRow struct {
	index      uint64 // of the last change to any instance
	instances  *btree.Map[position, struct{}]
	generation uint64 // of the Txn that may change instances
}

// instancesFrom yields, in order, where the instances are.
func (r nameRow) instancesFrom(first position) iter.Seq[position] {
	return func(yield func(position) bool) {
		if r.instances != nil {
			r.instances.Ascend(first, func(p position, _ struct{}) bool { return yield(p) })
		}
	}
}

// ownName returns a name's index for this entry to change.
func (t *Txn) ownName(name string) *btree.Map[position, struct{}] {
	// The keys are plain numbers, so wide nodes are quick to copy.
	const degree = 32
	name = Fold(name)
	row := t.names.get(name)
	switch {
	case row.instances == nil:
		row.instances = btree.NewMap[position, struct{}](degree)
	case row.generation != t.generation:
		row.instances = row.instances.Copy()
	case row.index == t.Index:
		return row.instances
	}
	t.names.set(name, nameRow{t.Index, row.instances, t.generation})
	return row.instances
}

// touchName moves the index of a name that has instances.
func (t *Txn) touchName(name string) {
	name = Fold(name)
	if row := t.names.get(name); row.instances != nil && row.index != t.Index {
		row.index = t.Index
		t.names.set(strings.Clone(name), row) // or the key would keep a page alive
	}
}

// list puts a service into the indexes by name, and unlist takes it out.
func (t *Txn) list(at position, service *pb.Service) {
	t.ownName(service.Name).Set(at, struct{}{})
	t.countInstance(service, +1)
}

func (t *Txn) unlist(at position, service *pb.Service) {
	instances := t.ownName(service.Name)
	instances.Delete(at)
	if instances.Len() == 0 {
		t.names.remove(Fold(service.Name))
		t.removalIndex = t.Index
	}
	t.countInstance(service, -1)
}

// relist replaces a service. It counts the new record first, so that a name or a tag that stays is no change.
func (t *Txn) relist(at position, old, service *pb.Service) {
	if Fold(old.Name) != Fold(service.Name) {
		t.unlist(at, old)
		t.list(at, service)
		return
	}
	t.countInstance(service, +1)
	t.countInstance(old, -1)
}

func (t *Txn) countInstance(service *pb.Service, delta int) {
	changed := addTo(t.nameCounts, service.Name, delta)
	for _, tag := range service.Tags {
		changed = addTo(t.tagCounts, pair(service.Name, tag), delta) || changed
	}
	if changed {
		t.changes.Names = append(t.changes.Names, service.Name)
	}
}

// addTo reports whether the key came or went.
func addTo(counts table[int], key string, delta int) bool {
	old := counts.get(key)
	if old+delta == 0 {
		counts.remove(key)
		return true
	}
	counts.set(key, old+delta)
	return old == 0
}

// NameEntry returns the entry of a service's name as it would be without some of its instances, or nil if no other is left.
func (s *State) NameEntry(name string, without []*pb.Service) *Entry {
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
	for key, count := range s.tagCounts.withPrefix(pair(name, "")) {
		if _, tag := unpair(key); count > leftOut[tag] {
			service.Tags = append(service.Tags, tag)
		}
	}
	return &Entry{Key: name, Service: StoredService{Name: name, encoded: encode(service)}}
}

// NodesWith lists the nodes that have an instance of a service under an ID.
func (s *State) NodesWith(service, id string) (nodes []string) {
	for at := range s.names.get(Fold(service)).instancesFrom(0) {
		if n := s.numbered(at.node()); n.serviceOf(at.owner()).ID == id {
			nodes = append(nodes, n.record.Name)
		}
	}
	slices.Sort(nodes)
	return nodes
}
