package oracle

import (
	"errors"
	"fmt"
	"iter"

	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/pb"
)

// Restore builds a State from the records of a Snapshot. Every topic then has the snapshot's index.
func Restore(records iter.Seq2[*pb.SnapshotRecord, error]) (*State, error) {
	r := &restorer{Txn: New().Begin(), last: lastByName{}, unlisted: map[string][]placed{}}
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
	node  string // that the next items belong to
	last  lastByName
	// The indexes by service name are built last, one name at a time, which keeps each in the processor's cache.
	unlisted map[string][]placed
}

type placed struct {
	node    string
	service *pb.Service
}

func (r *restorer) add(record *pb.SnapshotRecord) error {
	onNode := record.GetSession() != nil || record.GetItems() != nil
	if (record.GetHeader() != nil) != (r.count == 0) || onNode && r.node == "" {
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
		r.node, r.changes = Fold(record.Node.Name), Changes{}
		r.storeNode(record.Node)
	case *pb.SnapshotRecord_Session:
		row := r.nodes.get(r.node)
		row.synced = record.Session
		r.nodes.set(r.node, row)
	case *pb.SnapshotRecord_Items:
		return r.addItems(record.Items)
	case *pb.SnapshotRecord_Drain:
		r.drains.set(Fold(record.Drain.Node), record.Drain.ServiceId, record.Drain)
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
		service := saved.Service
		switch last := r.last[service.GetName()]; {
		case service == nil, saved.LikeLast && last == nil:
			return errors.New("holds only part of a service")
		case saved.LikeLast:
			service.Name, service.Tags, service.Meta = last.Name, last.Tags, last.Meta
		default:
			share(service, last)
			r.last[service.Name] = service
		}
		r.services.set(r.node, service.Id, service)
		r.unlisted[service.Name] = append(r.unlisted[service.Name], placed{r.node, service})
	}
	for _, saved := range items.Checks {
		if saved.Check == nil {
			return errors.New("holds only part of a check")
		}
		r.setCheck(r.node, checkRow{saved.Check, packHistory(saved.History)})
	}
	return nil
}

func (r *restorer) finish(count uint64) (*State, error) {
	if count != r.count {
		return nil, fmt.Errorf("it holds %d records of %d", r.count, count)
	}
	for name, instances := range r.unlisted {
		r.names.set(Fold(name), nameRow{r.Index, r.last[name]})
		for _, instance := range instances {
			r.list(instance.node, instance.service)
		}
	}
	state, _ := r.Commit()
	return state, nil
}
