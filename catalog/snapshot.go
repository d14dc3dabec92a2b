package catalog

import (
	"errors"
	"fmt"
	"iter"

	"github.com/muster-registry/muster/catalog/pb"
)

// Snapshot passes every record to write, in the order that Restore expects, and stops at its first error.
func (s *State) Snapshot(write func(*pb.SnapshotRecord) error) (err error) {
	var count uint64
	emit := func(record *pb.SnapshotRecord) {
		if count++; err == nil {
			err = write(record)
		}
	}
	header := &pb.SnapshotHeader{Index: s.Index, Epoch: s.Epoch, AclIndex: s.ACLIndex, BootstrapIndex: s.BootstrapIndex}
	emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Header{Header: header}})
	for name, row := range s.nodes.rows() {
		emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Node{Node: row.node}})
		if row.session != nil {
			emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Session{Session: row.session}})
		}
		for service := range s.services.values(name) {
			emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Service{Service: service}})
		}
		for check := range s.Checks(name) {
			emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_Check{Check: check}})
		}
		for row := range s.checks.values(name) {
			history := &pb.History{CheckId: row.check.Id, Transitions: unpackHistory(row.history)}
			emit(&pb.SnapshotRecord{Record: &pb.SnapshotRecord_History{History: history}})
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

// Reborn returns the same records as the start of a new epoch, at an index of at least index.
func (s *State) Reborn(epoch, index uint64) *State {
	reborn := *s
	reborn.Epoch, reborn.Index = epoch, max(s.Index, index)
	return &reborn
}

// Census counts the records of each kind.
type Census struct{ Nodes, Agents, Services, Checks, Drains, Tokens, Policies, Roles int }

// Census takes no longer for a large catalog than for a small one.
func (s *State) Census() Census {
	return Census{
		Nodes: s.nodes.len(), Agents: s.nodesByHolder.len(), Services: s.services.size, Checks: s.checks.size, Drains: s.drains.size,
		Tokens: s.tokens.len(), Policies: s.policies.byID.len(), Roles: s.roles.byID.len(),
	}
}

// Restore builds a State from the records of a Snapshot. Every topic then has the snapshot's index.
func Restore(records iter.Seq2[*pb.SnapshotRecord, error]) (*State, error) {
	t := New().Begin()
	var node string
	var count uint64
	for record, err := range records {
		if err != nil {
			return nil, err
		}
		onNode := record.GetSession() != nil || record.GetService() != nil || record.GetCheck() != nil || record.GetHistory() != nil
		if (record.GetHeader() != nil) != (count == 0) || onNode && node == "" {
			return nil, fmt.Errorf("record %d is out of order", count)
		}
		switch r := record.Record.(type) {
		case *pb.SnapshotRecord_Header:
			t.Index, t.Epoch, t.ACLIndex, t.BootstrapIndex = r.Header.Index, r.Header.Epoch, r.Header.AclIndex, r.Header.BootstrapIndex
			t.changeIndex, t.nodesIndex, t.removalIndex = t.Index, t.Index, t.Index
		case *pb.SnapshotRecord_Node:
			node, t.changes = Fold(r.Node.Name), Changes{}
			t.storeNode(r.Node)
		case *pb.SnapshotRecord_Session:
			row := t.nodes.get(node)
			row.session = r.Session
			t.nodes.set(node, row)
		case *pb.SnapshotRecord_Service:
			t.storeService(node, r.Service)
		case *pb.SnapshotRecord_Check:
			t.storeCheck(node, checkRow{check: r.Check})
		case *pb.SnapshotRecord_History:
			check := t.checks.get(node, r.History.CheckId).check
			if check == nil {
				return nil, fmt.Errorf("record %d is the history of a check that is not there", count)
			}
			t.checks.set(node, check.Id, checkRow{check, packHistory(r.History.Transitions)})
		case *pb.SnapshotRecord_Drain:
			t.drains.set(Fold(r.Drain.Node), r.Drain.ServiceId, r.Drain)
		case *pb.SnapshotRecord_Policy:
			t.policies.set(r.Policy)
		case *pb.SnapshotRecord_Role:
			t.roles.set(r.Role)
		case *pb.SnapshotRecord_Token:
			t.storeToken(r.Token)
		case *pb.SnapshotRecord_Trailer:
			if r.Trailer != count {
				return nil, fmt.Errorf("it holds %d records of %d", count, r.Trailer)
			}
			state, _ := t.Commit()
			return state, nil
		default:
			return nil, fmt.Errorf("record %d is of an unknown kind", count)
		}
		count++
	}
	return nil, errors.New("it ends early")
}
