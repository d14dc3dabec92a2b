package lease

import (
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// Verdict is what a server may say of a TTL check or of a node.
type Verdict struct {
	// Unknown means that the lease is due and not yet judged. The read must wait; the News will name the lease.
	Unknown bool
	// Status is the worse of the catalog's and the lease's. Output goes with it, unless Expiry is set.
	Status pb.Status
	Output string
	Expiry *pb.Expiry
	// Deadline is when a status other than critical runs out. Unless it is Near, the News will tell of it in time.
	Deadline time.Duration
	Near     bool
}

// Needed reports whether what is said of a check on an agent's node depends on its lease.
func Needed(check catalog.StoredCheck) bool {
	return check.Type == pb.CheckType_TTL && check.Status != pb.Status_CRITICAL
}

func overdue(now, deadline time.Duration) bool { return now-askAfter >= deadline }

// Verdict judges a check for which Needed holds.
func (t *Table) Verdict(now time.Duration, id pb.AgentID, check catalog.StoredCheck) Verdict {
	a := t.agents[id]
	e, floor := a.find(check.ID), check.LeaseFloor
	switch {
	case check.Expiry != nil && !e.overrules(floor, check.Expiry.Version):
		return Verdict{Status: pb.Status_CRITICAL, Expiry: check.Expiry, Deadline: forever}
	case e.counts(floor) && e.leaseStatus() == pb.Status_CRITICAL:
		return Verdict{Status: pb.Status_CRITICAL, Output: a.entries.output(e), Deadline: forever}
	case e.live(now, floor) && e.leaseStatus() > check.Status:
		return Verdict{Status: e.leaseStatus(), Output: a.entries.output(e), Deadline: e.deadline, Near: e.near}
	case e.live(now, floor):
		return Verdict{Status: check.Status, Output: check.Output(), Deadline: e.deadline, Near: e.near}
	case e != nil && e.over && e.floor == floor:
		return Verdict{Status: pb.Status_CRITICAL, Expiry: t.expiry(e), Deadline: forever}
	default:
		t.stopAwaiting(now, a)
		return Verdict{Unknown: true}
	}
}

// NearVerdict follows a lease that was near. It gives only Near and, if the lease still is, Deadline and Unknown.
// On a failed node no check can pass, so none is near.
func (t *Table) NearVerdict(now time.Duration, lease Change) Verdict {
	a := t.agents[lease.Agent]
	if a == nil || a.node.critical() {
		return Verdict{}
	}
	e := &a.node.entry
	if lease.Item != catalog.NodeKey {
		e = a.find(lease.Item.ID)
	}
	if e == nil || !e.near {
		return Verdict{}
	}
	return Verdict{Near: true, Deadline: e.deadline, Unknown: overdue(now, e.deadline)}
}

// Doubtful lists the items of an agent that may be, or soon become, worse than passing for a reason that the catalog does not hold.
func (t *Table) Doubtful(id pb.AgentID) (items []catalog.ItemKey) {
	a := t.agents[id]
	if a == nil {
		return []catalog.ItemKey{catalog.NodeKey}
	}
	for e := range a.all() {
		if e.over || e.near || e.missing || e.leaseStatus() > pb.Status_PASSING {
			items = append(items, a.change(e).Item)
			if e.isNode {
				return items
			}
		}
	}
	if a.node.hasInventory() {
		for serviceID := range a.node.inventory.failing {
			items = append(items, catalog.ServiceKey(serviceID))
		}
	}
	return items
}

// ExpiryRecords lists up to limit expiries that the leader should commit or take back. Their owners have no node name.
func (t *Table) ExpiryRecords(now time.Duration, limit int) []*pb.ExpiryRecord {
	var records []*pb.ExpiryRecord
	for a := range t.disputed {
		for e := range a.entries.all() {
			// One that is neither over nor live is about to be judged again.
			if !e.disputed || !e.over && !e.live(now, e.floor) {
				continue
			}
			record := &pb.ExpiryRecord{Owner: &pb.Owner{Holder: string(a.id)}, CheckId: a.entries.id(e), Floor: e.floor}
			if e.over {
				record.Expiry = t.expiry(e)
			} else {
				record.OverruledBy = e.version
			}
			records = append(records, record)
			if len(records) == limit {
				return records
			}
		}
	}
	return records
}

func (t *Table) expiry(e *entry) *pb.Expiry {
	expiry := &pb.Expiry{Server: t.server, LastHeartbeat: e.lastHeartbeat}
	if e.counts(e.floor) {
		expiry.Version = e.version
	}
	return expiry
}

// counts reports whether there is a lease at least as new as the check's status in the catalog.
func (e *entry) counts(floor uint64) bool { return e != nil && e.version != 0 && e.version >= floor }

func (e *entry) live(now time.Duration, floor uint64) bool {
	return e.counts(floor) && !overdue(now, e.deadline)
}

// overrules reports whether the lease is newer than one that expired.
func (e *entry) overrules(floor, expired uint64) bool { return e.counts(floor) && e.version > expired }

// recordedAsExpired reports whether the catalog holds an expiry that no newer lease overrules.
func (e *entry) recordedAsExpired() bool {
	return e.recorded && !e.overrules(e.floor, e.expiredVersion)
}
