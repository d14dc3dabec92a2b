package oracle

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

var (
	// ErrOutOfTurn marks a change that was decided on a state that has changed since.
	ErrOutOfTurn = errors.New("another change came first")
	// ErrUnknownCommand means that the entry is from a newer release. Skipping it would fork the catalog.
	ErrUnknownCommand = errors.New("unknown command")
)

// Skip moves past an entry that is not the catalog's.
func (t *Txn) Skip(index uint64) { t.Index = index }

// Apply applies one entry. If it returns an error, only the index has moved.
func (t *Txn) Apply(index uint64, command *pb.Command) error {
	t.Index, t.time, t.batch = index, command.Time, command.GetSync().GetBatch()
	defer t.finishEntry()
	switch change := command.Change.(type) {
	case *pb.Command_Genesis:
		if t.Epoch == 0 {
			t.Epoch = change.Genesis.Epoch
		}
	case *pb.Command_Sync:
		return t.sync(change.Sync)
	case *pb.Command_Register:
		return t.register(change.Register)
	case *pb.Command_Deregister:
		t.deregister(change.Deregister)
	case *pb.Command_Marks:
		for _, record := range change.Marks.Marks {
			t.recordExpiry(record)
		}
	case *pb.Command_Departures:
		t.changeNodeStatuses(change.Departures)
	case *pb.Command_Acl:
		return t.changeACL(change.Acl)
	case *pb.Command_Drain:
		return t.changeDrain(change.Drain)
	case *pb.Command_Level:
		return t.raiseLevel(Level(change.Level))
	default:
		return ErrUnknownCommand
	}
	return nil
}

// sync applies an agent's batch, once.
func (t *Txn) sync(batch *pb.SyncCommand) error {
	name := Fold(batch.Node)
	if err := t.checkTurn(batch); err != nil {
		return err
	}
	for _, gone := range batch.Replaces {
		if t.owns(gone) {
			t.removeNode(Fold(gone.Node))
		}
	}
	var highest uint64
	for _, edit := range batch.Edits {
		switch edit := edit.Edit.(type) {
		case *pb.Edit_Node:
			edit.Node.Holder = batch.Holder
			t.syncNode(edit.Node)
		case *pb.Edit_Service:
			t.syncService(name, edit.Service)
		case *pb.Edit_Check:
			t.syncCheck(name, edit.Check)
			highest = max(highest, edit.Check.LeaseFloor)
		case *pb.Edit_RemoveService:
			t.removeService(name, edit.RemoveService)
		case *pb.Edit_RemoveCheck:
			t.removeCheck(name, edit.RemoveCheck)
		}
	}
	if batch.Recover {
		t.setSerfHealth(name, 0)
	}
	t.editSyncState(name, func(synced *pb.AgentSyncState) {
		synced.LastBatch, synced.Refusals = batch.Batch, batch.Refusals
		synced.HighestVersion = max(synced.HighestVersion, highest)
	})
	return nil
}

// checkTurn repeats the leader's checks: an entry from an earlier leader may have been applied since.
func (t *Txn) checkTurn(batch *pb.SyncCommand) error {
	synced := t.SyncState(batch.AgentID())
	if synced.GetLastBatch() != batch.After {
		return ErrOutOfTurn
	}
	var claimed *pb.Node
	if len(batch.Edits) > 0 {
		claimed = batch.Edits[0].GetNode()
	}
	if claimed == nil {
		if synced == nil {
			return ErrOutOfTurn
		}
		return nil
	}
	for _, conflicting := range []*pb.Node{t.Node(claimed.Name), t.NodeByID(claimed.Id)} {
		replaced := func(gone *pb.Owner) bool { return gone.Node == conflicting.Name && gone.Holder == conflicting.Holder }
		if conflicting != nil && conflicting.Holder != batch.Holder && !slices.ContainsFunc(batch.Replaces, replaced) {
			return ErrOutOfTurn
		}
	}
	return nil
}

func (t *Txn) owns(owner *pb.Owner) bool {
	node := t.Node(owner.Node)
	return node != nil && node.Holder == owner.Holder
}

func (t *Txn) syncNode(node *pb.Node) {
	name := Fold(node.Name)
	t.putNode(node)
	t.restoreBuiltIns(name)
}

// restoreBuiltIns makes the records that every agent's node has, without the agent sending them.
func (t *Txn) restoreBuiltIns(name string) {
	row := t.nodes.get(name)
	if row.synced == nil {
		return
	}
	t.setSerfHealth(name, row.synced.FailedAt)
	if row.node.ServerPort == 0 {
		t.removeService(name, ServerServiceName)
		return
	}
	t.putService(name, &pb.Service{
		Id: ServerServiceName, Name: ServerServiceName, Port: row.node.ServerPort, PassingWeight: 1, WarningWeight: 1,
		Meta: map[string]string{"raft_version": "3"},
	})
}

func (t *Txn) setSerfHealth(node string, failedAt int64) {
	check := &pb.Check{Id: SerfCheckID, Name: "Serf Health Status", Status: pb.Status_PASSING, Output: aliveOutput}
	if failedAt != 0 {
		// Servers of every release must store the same text. Readers are shown failedOutput.
		check.Status, check.Output = pb.Status_CRITICAL, "Gossip has lost the agent, and no server hears from it"
	}
	t.putCheck(node, check)
	t.editSyncState(node, func(synced *pb.AgentSyncState) { synced.FailedAt = failedAt })
}

func (t *Txn) syncService(node string, service *pb.Service) {
	old := t.services.get(node, service.Id)
	// Overriding tags stay until the agent's own change.
	if service.EnableTagOverride && old.GetAgentTags() != nil && slices.Equal(old.AgentTags.Values, service.Tags) {
		service.Tags, service.AgentTags = old.Tags, old.AgentTags
	}
	t.putService(node, service)
}

func (t *Txn) syncCheck(node string, check *pb.Check) {
	// A new output or name says nothing about the lease that was judged.
	if old := t.checks.get(node, check.Id).check; check.Status != pb.Status_CRITICAL && old.GetLeaseFloor() == check.LeaseFloor {
		check.Expiry = old.GetExpiry()
	}
	t.putCheck(node, check)
}

func (t *Txn) recordExpiry(record *pb.ExpiryRecord) {
	name := Fold(record.Owner.GetNode())
	row := t.checks.get(name, record.CheckId)
	old := row.check
	if old == nil || !t.owns(record.Owner) || old.LeaseFloor != record.Floor || old.Status == pb.Status_CRITICAL {
		return
	}
	version := max(record.Expiry.GetVersion(), record.OverruledBy)
	if old.Expiry == nil && record.Expiry == nil || old.Expiry != nil && old.Expiry.Version >= version {
		return
	}
	// The check's own index stays: readers have had this answer since the lease was judged.
	check := proto.CloneOf(old)
	check.Expiry = record.Expiry
	t.storeCheck(name, checkRow{check, extended(row.history, t.time, check)})
	t.editSyncState(name, func(synced *pb.AgentSyncState) { synced.HighestVersion = max(synced.HighestVersion, version) })
}

func (t *Txn) changeNodeStatuses(changes *pb.NodeStatusChanges) {
	for _, owner := range changes.Failed {
		if t.owns(owner) && t.SyncState(owner.AgentID()).GetFailedAt() == 0 {
			t.setSerfHealth(Fold(owner.Node), changes.Time)
			t.disturb(Fold(owner.Node))
		}
	}
	for _, owner := range changes.Left {
		if t.owns(owner) {
			t.removeNode(Fold(owner.Node))
		}
	}
}
