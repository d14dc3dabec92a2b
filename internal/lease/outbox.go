package lease

import (
	"maps"
	"slices"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// A renewal leaves at least this long before the deadline that the server knows.
	renewalMargin = 500 * time.Millisecond
	// A new check's lease leaves at once, unless another's has just left. It is needed only once Raft has the check.
	newLeaseEvery = 40 * time.Millisecond
	// Deadlines that reached the server early by more than this are worth sending again.
	skewTolerance = 25 * time.Millisecond
	// That can wait until the first of them is this near, which is further than the next acknowledgement.
	// A server that was slow to answer is then not sent everything again with each answer that is quicker.
	correctWithin = 2 * (KeepAlive + time.Duration(pacing.MaxAllowance))
	// maxOutputBytes bounds the outputs in one message. Leases past it go without theirs, which the catalog brings.
	// The limit on a node's checks then keeps even a message with all of its leases well within what a server takes.
	maxOutputBytes = 1 << 20
)

// Renewal is a lease as its agent knows it.
type Renewal struct {
	Check         string
	Version       uint64
	Status        pb.Status
	Output        string
	Deadline, TTL time.Duration
	LastHeartbeat time.Time
	Ended         bool
}

// Outbox gathers the renewals for one link and decides when they leave.
type Outbox struct {
	issuer    *Issuer
	moved     func() // says that Due has
	skew      Skew
	waiting   []*issued
	taken     uint64 // the highest version that has left; a lease above it is waiting
	allowance pacing.LoadAllowance
	due       time.Duration
	hasNew    bool          // a new check's lease is waiting
	nextNew   time.Duration // when the next such may leave
	complete  bool          // the next message holds all of the agent's leases
	lowest    time.Duration // the lowest offset in any message since the last complete one
	earliest  time.Duration // and the earliest deadline, on the server's clock

	changed        map[catalog.ItemKey]struct{} // in the inventory, since the last message
	wholeInventory bool
	heldBack       bool // the last message did not renew the node's lease
}

// replace queues all of the agent's leases, to leave at once.
func (o *Outbox) replace(now time.Duration, all map[string]*issued) {
	lastWords := slices.DeleteFunc(o.waiting, func(lease *issued) bool { return !lease.dropped })
	o.waiting = slices.AppendSeq(lastWords, maps.Values(all))
	o.due, o.complete, o.lowest, o.earliest = now, true, forever, forever
}

// add queues a renewal, which follows previous unless that is zero. It reports whether Due moved.
func (o *Outbox) add(now time.Duration, renewal *issued, previous Renewal) bool {
	if previous.Version <= o.taken {
		o.waiting = append(o.waiting, renewal)
	}
	due := now
	if previous.Version == 0 {
		due, o.hasNew = max(now, o.nextNew), true
	} else if renewal.Status == previous.Status && renewal.TTL == previous.TTL {
		// Should the agent die first, its node's lease would end before the one that the server knows.
		if previous.Deadline-renewalMargin >= now+o.issuer.node.ttl {
			return false
		}
		due = min(now+renewal.TTL/20, previous.Deadline-renewalMargin)
	}
	return o.sendBy(due)
}

// sendBy reports whether Due moved.
func (o *Outbox) sendBy(due time.Duration) bool {
	if due >= o.due {
		return false
	}
	o.due = due
	return true
}

// Relax takes the load allowance that the server offers.
func (o *Outbox) Relax(allowance pacing.LoadAllowance) { o.allowance = allowance }

// Allowance is the last that the server offered.
func (o *Outbox) Allowance() pacing.LoadAllowance { return o.allowance }

// Due is when the next message must leave.
func (o *Outbox) Due() time.Duration { return o.due }

// Take empties the Outbox into a message. It holds every renewal so far, so a server that has
// one version from its link has all those below it too.
func (o *Outbox) Take(now time.Duration) *pb.LinkUp {
	offset := o.skew.Offset()
	up := &pb.LinkUp{SentAt: int64(now + offset), Complete: o.complete, LoadAllowance: int64(o.allowance), Leases: make([]*pb.Lease, 0, len(o.waiting))}
	leases := make([]pb.Lease, len(o.waiting))
	room := maxOutputBytes
	for _, renewal := range o.waiting {
		sent := &leases[len(up.Leases)]
		*sent = pb.Lease{
			CheckId: renewal.Check, Version: renewal.Version, Status: renewal.Status,
			Deadline: int64(renewal.Deadline + offset), Ttl: int64(renewal.TTL), Ended: renewal.Ended,
		}
		if !renewal.LastHeartbeat.IsZero() {
			sent.LastHeartbeat = renewal.LastHeartbeat.UnixNano()
		}
		if renewal.Status != pb.Status_PASSING && len(renewal.Output) <= room {
			sent.Output = renewal.Output
			room -= len(renewal.Output)
		}
		up.Leases = append(up.Leases, sent)
		o.taken, o.lowest, o.earliest = max(o.taken, renewal.Version), min(o.lowest, offset), min(o.earliest, renewal.Deadline+offset)
	}
	o.waiting = slices.Delete(o.waiting, 0, len(o.waiting))
	if o.hasNew {
		o.hasNew, o.nextNew = false, now+newLeaseEvery
	}
	up.Node = o.takeNode(now, offset)
	o.due, o.complete = now+min(o.allowance.Extend(KeepAlive), o.issuer.node.ttl/messagesPerNodeTTL), false
	return up
}
