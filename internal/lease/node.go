package lease

import (
	"cmp"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// nodeLease is what a server knows of the lease for an agent's whole node. Its entry is judged as a check's is.
type nodeLease struct {
	entry
	// failed says that the catalog records the node's failure.
	failed    bool
	inventory *inventory
	// inventoryVersion is that of the last message whose digest matched.
	inventoryVersion uint64
	// awaitedSince is when the agent was first heard without a lease that counts, or 0.
	awaitedSince time.Duration
}

// wholeNode stands in for the catalog's record in a node's entry.
var wholeNode = &pb.Check{}

func (e *entry) isNode() bool { return e == &e.holder.node.entry }

// hasInventory reports whether the lease brings the agent's bad news with it. Only then may it overrule a recorded failure.
func (n *nodeLease) hasInventory() bool { return n.inventory != nil && n.inventory.confirmed }

// awaited reports whether a lease that counts is on its way, so that readers should wait for it.
func (n *nodeLease) awaited(now time.Duration) bool {
	return n.awaitedSince != 0 && now-n.awaitedSince < n.holder.allowance.Extend(awaitNodeLease)
}

// scheduleNode has a node's lease judged if any answer depends on it.
func (t *Table) scheduleNode(now time.Duration, h *holder) {
	n := &h.node
	n.check = nil
	if h.tracked && (!n.failed || n.hasInventory() && n.version != 0) {
		n.check = wholeNode
	}
	t.schedule(now, &n.entry)
}

// recordFailure says whether the catalog has an agent's node as failed.
func (t *Table) recordFailure(now time.Duration, h *holder, failed bool) {
	if h.node.failed && !failed {
		h.node.over = false // its agent has synced, so a peer may hear it
	}
	h.node.failed = failed
	t.scheduleNode(now, h)
}

// offerNode takes a lease from an agent or a peer. It returns false if the lease does not
// count because this server's copy of the inventory is not the agent's.
func (t *Table) offerNode(now time.Duration, h *holder, given *pb.NodeLease) (matches bool) {
	n := &h.node
	if given.Version < n.inventoryVersion {
		return true
	}
	matches = t.takeInventory(now, h, given)
	if matches {
		n.inventoryVersion = given.Version
	}
	if matches && given.Deadline != 0 {
		t.renewNode(now, h, time.Duration(given.Deadline), time.Duration(given.Ttl))
	} else {
		n.awaitedSince = cmp.Or(n.awaitedSince, now)
	}
	if matches && n.failed {
		t.scheduleNode(now, h)
	}
	return matches
}

// renewNode takes the deadline of a message that is no older than the last.
func (t *Table) renewNode(now time.Duration, h *holder, deadline, ttl time.Duration) {
	n := &h.node
	deadline = min(deadline, now+ttl)
	// Every copy errs towards an earlier time, so the latest is the closest. Only a new TTL can bring the deadline forward.
	if ttl == n.ttl && (deadline <= n.deadline || overdue(now, deadline)) {
		return
	}
	plainRenewal := n.live(now, wholeNode) && deadline >= n.deadline
	n.version, n.status, n.deadline, n.ttl = 1, pb.Status_PASSING, deadline, ttl
	if !overdue(now, deadline) {
		n.over, n.awaitedSince = false, 0
	}
	t.scheduleNode(now, h)
	if !plainRenewal {
		t.changed[Change{h.name, catalog.NodeKey}] = struct{}{}
	}
}

// hearOlderAgent gives a lease to an agent that names no node_ttl. It has no inventory, so the catalog is taken at its word.
func (t *Table) hearOlderAgent(now time.Duration, h *holder, sentAt time.Duration) {
	t.dropInventory(h)
	ttl := max(DefaultNodeTTL, silentAfter+h.extraSilence())
	t.renewNode(now, h, sentAt+ttl, ttl)
	t.scheduleNode(now, h)
}

// extendNode takes a peer's word that an agent lives, when no inventory comes with that.
func (t *Table) extendNode(now time.Duration, h *holder, deadline, ttl time.Duration) {
	if overdue(now, deadline) || h.node.version != 0 && deadline <= h.node.deadline {
		return
	}
	if h.node.over {
		t.dropInventory(h) // it is from before the node failed
	}
	t.renewNode(now, h, deadline, ttl)
}

// knownInventory tells a peer what it need not send.
func (t *Table) knownInventory(h *holder) *pb.KnownInventory {
	return &pb.KnownInventory{Version: h.node.inventoryVersion, Digest: t.inventoryOf(h).digest}
}

// reportNode gives a peer a node's lease, with the whole inventory if the peer's copy is older and differs.
func (t *Table) reportNode(now time.Duration, h *holder, known *pb.KnownInventory, offset time.Duration) *pb.NodeLease {
	n := &h.node
	live := n.live(now, wholeNode)
	if known == nil || !live && !n.awaited(now) {
		return nil
	}
	report := &pb.NodeLease{Ttl: int64(n.ttl)}
	if live {
		report.Deadline = int64(n.deadline + offset)
	}
	if !n.hasInventory() {
		return report
	}
	report.Version, report.Digest, report.Batch = n.inventoryVersion, n.inventory.digest, n.inventory.batch
	if report.Version >= known.Version && report.Digest != known.Digest {
		report.Items, report.Complete = summaries(t.stated(h)), true
	}
	return report
}

// learnNode takes what a peer reports of a node's lease.
func (t *Table) learnNode(now time.Duration, h *holder, answer *pb.LeaseAnswer, report *pb.LeaseReport) {
	switch given := report.Node; {
	case !answer.NodeLeases:
		ttl := cmp.Or(h.node.ttl, DefaultNodeTTL)
		t.extendNode(now, h, time.Duration(report.Heard)-h.extraSilence()+ttl, ttl)
	case given == nil:
	case given.Version != 0:
		t.offerNode(now, h, given)
	case given.Deadline != 0:
		t.extendNode(now, h, time.Duration(given.Deadline), time.Duration(given.Ttl))
	default:
		h.node.awaitedSince = cmp.Or(h.node.awaitedSince, now)
	}
}

// Failures lists the agents whose node's lease is over, and whose failure the leader has yet to record.
func (t *Table) Failures() (names []string) {
	for name, h := range t.holders {
		if h.tracked && h.node.over && !h.node.failed {
			names = append(names, name)
		}
	}
	return names
}

func summaries(inventory map[catalog.ItemKey]catalog.Summary) []*pb.ItemSummary {
	list := make([]*pb.ItemSummary, 0, len(inventory))
	for key, summary := range inventory {
		list = append(list, summary.Proto(key))
	}
	return list
}
