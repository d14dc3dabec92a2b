package catalog

import (
	"errors"
	"fmt"
	"iter"

	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/pb"
)

// Restore builds a State from the records of a Snapshot. Every topic then has the snapshot's index.
func Restore(records iter.Seq2[*pb.SnapshotRecord, error]) (*State, error) {
	r := &restorer{Txn: New().Begin(), node: noNode, last: map[string]*pb.Service{}}
	for record, err := range records {
		if err != nil {
			return nil, err
		}
		if trailer, ends := record.Record.(*pb.SnapshotRecord_Trailer); ends && r.count > 0 {
			return r.finish(trailer.Trailer)
		}
		if err := r.add(record); err != nil {
			return nil, fmt.Errorf("record %d %w", r.count, err)
		}
		r.count++
	}
	return nil, errors.New("it ends early")
}

type restorer struct {
	*Txn
	count uint64
	node  *node // that the next items belong to
	// last holds the last instance of each service that came with its tags and meta.
	last map[string]*pb.Service
}

func (r *restorer) add(record *pb.SnapshotRecord) error {
	onNode := record.GetSession() != nil || record.GetItems() != nil
	if (record.GetHeader() != nil) != (r.count == 0) || onNode && r.node == noNode {
		return errors.New("is out of order")
	}
	switch record := record.Record.(type) {
	case *pb.SnapshotRecord_Header:
		header := record.Header
		r.Index, r.Epoch, r.ACLIndex, r.BootstrapIndex = header.Index, header.Epoch, header.AclIndex, header.BootstrapIndex
		r.changeIndex, r.nodesIndex, r.removalIndex = r.Index, r.Index, r.Index
		r.Level = Level(header.Level)
		if r.Level > MaxLevel {
			return fmt.Errorf("was %w (feature level %d; this one goes up to %d)", envelope.ErrNewer, r.Level, MaxLevel)
		}
	case *pb.SnapshotRecord_Node:
		if r.Node(record.Node.Name) != nil {
			return errors.New("holds a node twice")
		}
		r.sealEdited()
		r.changes = Changes{}
		r.node = r.storeNode(noNode, record.Node)
	case *pb.SnapshotRecord_Session:
		r.node.synced = record.Session
	case *pb.SnapshotRecord_Items:
		return r.addItems(record.Items)
	case *pb.SnapshotRecord_Drain:
		r.drains.set(pair(Fold(record.Drain.Node), record.Drain.ServiceId), record.Drain)
	case *pb.SnapshotRecord_Policy:
		r.policies.set(record.Policy)
	case *pb.SnapshotRecord_Role:
		r.roles.set(record.Role)
	case *pb.SnapshotRecord_Token:
		r.storeToken(record.Token)
	default:
		return errors.New("is of an unknown kind")
	}
	return nil
}

func (r *restorer) addItems(items *pb.SavedItems) error {
	for _, saved := range items.Services {
		if err := r.addService(saved); err != nil {
			return err
		}
	}
	for _, saved := range items.Checks {
		if err := r.addCheck(saved); err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) addService(saved *pb.SavedService) error {
	service := saved.Service
	switch last := r.last[service.GetName()]; {
	case service.GetId() == "", saved.LikeLast && last == nil:
		return errors.New("holds only part of a service")
	case r.node.services.has(service.Id):
		return errors.New("holds a service twice")
	case saved.LikeLast:
		service.Tags, service.Meta = last.Tags, last.Meta
	default:
		r.last[service.Name] = service
	}
	s := r.node.setService(0, nil, service)
	r.list(r.node.position(s.owner()), service)
	r.serviceCount++
	return nil
}

func (r *restorer) addCheck(saved *pb.SavedCheck) error {
	of, _, found := r.node.owner(saved.Check.GetServiceId())
	switch {
	case saved.Check.GetId() == "" || !found:
		return errors.New("holds only part of a check")
	case r.node.checks.has(saved.Check.Id):
		return errors.New("holds a check twice")
	}
	r.node.setCheck(of, 0, nil, saved)
	r.checkCount++
	return nil
}

func (r *restorer) finish(count uint64) (*State, error) {
	if count != r.count {
		return nil, fmt.Errorf("it holds %d records of %d", r.count, count)
	}
	state, _ := r.Commit()
	return state, nil
}
