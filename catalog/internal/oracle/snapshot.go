package oracle

import (
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// Items share a record up to either bound. A record for each would take longer to read than the items do.
const (
	savedAtOnce      = 64
	savedAtOnceBytes = 1 << 20
)

// Snapshot passes every record to write, in the order that Restore expects, and stops at its first error.
func (s *State) Snapshot(write func(*pb.SnapshotRecord) error) (err error) {
	var count uint64
	emit := func(record *pb.SnapshotRecord) {
		count++
		if err == nil {
			err = write(record)
		}
	}
	header := &pb.SnapshotHeader{Index: s.Index, Epoch: s.Epoch, AclIndex: s.ACLIndex, BootstrapIndex: s.BootstrapIndex, Level: uint32(s.Level)}
	emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Header{Header: header}})
	last := lastByName{}
	for name, row := range s.nodes.rows() {
		emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Node{Node: row.node}})
		if row.synced != nil {
			emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Session{Session: row.synced}})
		}
		for items := range s.savedItems(name, last) {
			emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Items{Items: items}})
		}
	}
	for drain := range s.Drains() {
		emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Drain{Drain: drain}})
	}
	for policy := range s.Policies() {
		emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Policy{Policy: policy}})
	}
	for role := range s.Roles() {
		emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Role{Role: role}})
	}
	for token := range s.Tokens() {
		emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Token{Token: token}})
	}
	emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Trailer{Trailer: count}})
	return err
}

func (s *State) savedItems(node string, last lastByName) iter.Seq[*pb.SavedItems] {
	return func(yield func(*pb.SavedItems) bool) {
		items, size := &pb.SavedItems{}, 0
		makeRoom := func() bool {
			if len(items.Services)+len(items.Checks) < savedAtOnce && size < savedAtOnceBytes {
				return true
			}
			full := items
			items, size = &pb.SavedItems{}, 0
			return yield(full)
		}
		for service := range s.services.values(node) {
			if !makeRoom() {
				return
			}
			saved := last.save(service)
			items.Services = append(items.Services, saved)
			size += proto.Size(saved)
		}
		for row := range s.checks.values(node) {
			if !makeRoom() {
				return
			}
			items.Checks = append(items.Checks, &pb.SavedCheck{Check: row.check, History: unpackHistory(row.history)})
			size += proto.Size(row.check)
		}
		yield(items)
	}
}

// lastByName holds the last instance of each service that a snapshot gave with its tags and meta.
// Most instances have their siblings', and maps are what is slowest to encode and decode.
type lastByName map[string]*pb.Service

func (l lastByName) save(s *pb.Service) *pb.SavedService {
	if last := l[s.Name]; last == nil || !slices.Equal(last.Tags, s.Tags) || !maps.Equal(last.Meta, s.Meta) {
		l[s.Name] = s
		return &pb.SavedService{Service: s}
	}
	return &pb.SavedService{LikeLast: true, Service: &pb.Service{
		Id: s.Id, Name: s.Name, Address: s.Address, Port: s.Port, SocketPath: s.SocketPath, TaggedAddresses: s.TaggedAddresses,
		PassingWeight: s.PassingWeight, WarningWeight: s.WarningWeight, EnableTagOverride: s.EnableTagOverride, AgentTags: s.AgentTags,
		CreateIndex: s.CreateIndex, ModifyIndex: s.ModifyIndex,
	}}
}

// WithEpoch returns the same records as the start of a new epoch, at an index of at least index.
func (s *State) WithEpoch(epoch, index uint64) *State {
	reborn := *s
	reborn.Epoch, reborn.Index = epoch, max(s.Index, index)
	return &reborn
}

// Counts counts the records of each kind.
type Counts struct{ Nodes, Agents, Services, Checks, Drains, Tokens, Policies, Roles int }

// Counts takes no longer for a large catalog than for a small one.
func (s *State) Counts() Counts {
	return Counts{
		Nodes: s.nodes.len(), Agents: s.nodesByAgent.len(), Services: s.services.size, Checks: s.checks.size, Drains: s.drains.size,
		Tokens: s.tokens.len(), Policies: s.policies.byID.len(), Roles: s.roles.byID.len(),
	}
}
