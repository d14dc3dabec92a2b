package lease

import (
	"slices"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// Verdict is what a server may say of a TTL check or of a node.
type Verdict struct {
	// Unknown means that the lease is due and not yet judged. The read must wait; TakeChanged will name the lease.
	Unknown bool
	// Status is the worse of the catalog's and the lease's. Output goes with it, unless Expiry is set.
	Status pb.Status
	Output string
	Expiry *pb.Expiry
	// Deadline is when a status other than critical runs out.
	Deadline time.Duration
}

// Needed reports whether what is said of a check on an agent's node depends on its lease.
func Needed(check *pb.Check) bool {
	return check.GetType() == pb.CheckType_TTL && check.Status != pb.Status_CRITICAL
}

func overdue(now, deadline time.Duration) bool { return now-askAfter >= deadline }

// Verdict judges a check for which Needed holds.
func (t *Table) Verdict(now time.Duration, id pb.AgentID, check *pb.Check) Verdict {
	e := t.lookUp(Key{id, check.Id})
	switch {
	case e.recordedAsExpired(check):
		return Verdict{Status: pb.Status_CRITICAL, Expiry: check.Expiry, Deadline: forever}
	case e.counts(check) && e.status == pb.Status_CRITICAL:
		return Verdict{Status: e.status, Output: e.output, Deadline: forever}
	case e.live(now, check) && e.status > check.Status:
		return Verdict{Status: e.status, Output: e.output, Deadline: e.deadline}
	case e.live(now, check):
		return Verdict{Status: check.Status, Output: check.Output, Deadline: e.deadline}
	case e != nil && e.over && e.check.GetLeaseFloor() == check.LeaseFloor:
		return Verdict{Status: pb.Status_CRITICAL, Expiry: t.expiry(e), Deadline: forever}
	default:
		t.stopAwaiting(now, t.agents[id])
		return Verdict{Unknown: true}
	}
}

// EarliestDeadline is Unknown if the Verdict on any check or node is. Otherwise it gives only the earliest of their deadlines.
func (t *Table) EarliestDeadline(now time.Duration) Verdict {
	if t.missing > 0 {
		return Verdict{Unknown: true}
	}
	deadline := forever
	if len(t.due) > 0 {
		deadline = t.due[0].entry.deadline
	}
	for _, r := range t.rounds {
		if first := slices.IndexFunc(r.entries, r.awaits); first >= 0 {
			deadline = min(deadline, r.entries[first].deadline)
		}
	}
	return Verdict{Unknown: overdue(now, deadline), Deadline: deadline}
}

// NotPassing lists every item that may be worse than passing for a reason that the catalog does not hold.
func (t *Table) NotPassing() (items []Change) {
	for id, a := range t.agents {
		for _, e := range a.entries {
			if e.over || e.status > pb.Status_PASSING {
				items = append(items, e.change())
			}
		}
		if a.node.over {
			items = append(items, a.node.change())
		}
		if a.node.hasInventory() {
			for serviceID := range a.node.inventory.failing {
				items = append(items, Change{id, catalog.ServiceKey(serviceID)})
			}
		}
	}
	return items
}

// ExpiryRecords lists up to limit expiries that the leader should commit or take back. Their owners have no node name.
func (t *Table) ExpiryRecords(now time.Duration, limit int) []*pb.ExpiryRecord {
	var records []*pb.ExpiryRecord
	for e := range t.disputed {
		if len(records) == limit {
			break
		}
		record := &pb.ExpiryRecord{Owner: &pb.Owner{Holder: string(e.agent.id)}, CheckId: e.id, Floor: e.check.LeaseFloor}
		switch {
		case e.over:
			record.Expiry = t.expiry(e)
		case e.live(now, e.check):
			record.OverruledBy = e.version
		default:
			continue // about to be judged again
		}
		records = append(records, record)
	}
	return records
}

func (t *Table) expiry(e *entry) *pb.Expiry {
	expiry := &pb.Expiry{Server: t.server, LastHeartbeat: e.lastHeartbeat}
	if e.counts(e.check) {
		expiry.Version = e.version
	}
	return expiry
}

// counts reports whether there is a lease at least as new as the check's status in the catalog.
func (e *entry) counts(check *pb.Check) bool {
	return e != nil && e.version != 0 && e.version >= check.GetLeaseFloor()
}

func (e *entry) live(now time.Duration, check *pb.Check) bool {
	return e.counts(check) && !overdue(now, e.deadline)
}

// recordedAsExpired reports whether the catalog holds an expiry that no newer lease overrules.
func (e *entry) recordedAsExpired(check *pb.Check) bool {
	return check.Expiry != nil && (!e.counts(check) || e.version <= check.Expiry.Version)
}
