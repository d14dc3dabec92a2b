package oracle

import (
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

// maxACLChanges is how many changes a State remembers. An agent that has missed more distrusts all that it has cached.
const maxACLChanges = 256

// aclChange says which record an entry changed, and what ACLIndex was before it.
type aclChange struct{ after, record uint64 }

// aclRecord stands for a token, policy or role in what agents are told. IDs are no secret, and this is shorter.
func aclRecord(id string) uint64 { return fields("a").text(id).hash() }

func changedRecord(change *pb.ACLChange) uint64 {
	// Only one of these is set.
	return aclRecord(change.GetToken().GetAccessorId() + change.GetPolicy().GetId() + change.GetRole().GetId() +
		change.GetDeleteToken() + change.GetDeletePolicy() + change.GetDeleteRole())
}

func (t *Txn) noteACLChange(record uint64) {
	kept := t.aclChanges[max(len(t.aclChanges)+1-maxACLChanges, 0):]
	t.aclChanges = slices.Concat(kept, []aclChange{{t.ACLIndex, record}})
	t.ACLIndex = t.Index
}

// ACLChangesSince lists the records that have changed since ACLIndex was index, if they are all remembered.
func (s *State) ACLChangesSince(index uint64) (records []uint64, known bool) {
	first := slices.IndexFunc(s.aclChanges, func(change aclChange) bool { return change.after == index })
	if first < 0 {
		return nil, index == s.ACLIndex
	}
	for _, change := range s.aclChanges[first:] {
		records = append(records, change.record)
	}
	return records, true
}

// ACLRecordsOf lists the records that a token's rights depend on, whether or not they exist now.
func (s *State) ACLRecordsOf(token *pb.Token) []uint64 {
	records := []uint64{aclRecord(token.AccessorId)}
	refs := slices.Concat(token.Grants.GetPolicies(), token.Roles)
	for _, role := range token.Roles {
		refs = append(refs, s.Role(role).GetGrants().GetPolicies()...)
	}
	for _, ref := range refs {
		records = append(records, aclRecord(ref.Id))
	}
	return records
}
