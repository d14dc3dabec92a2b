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
	// inventoryVersion is that of the last message whose digest matched, and mismatched says that a later one's did not.
	inventoryVersion uint64
	mismatched       bool
	// awaitedSince is when the agent was first heard without a lease that counts, or 0.
	awaitedSince time.Duration
}

// critical reports whether the node has failed, by this server's judgement or by a record that no lease overrules.
func (n *nodeLease) critical() bool { return n.over || !n.needed }

// hasInventory reports whether the lease brings the agent's bad news with it. Only then may it overrule a recorded failure.
func (n *nodeLease) hasInventory() bool { return n.inventory != nil && n.inventory.confirmed }

// awaited reports whether a lease that counts is on its way, so that readers should wait for it.
func (a *agentState) awaited(now time.Duration) bool {
	return a.node.awaitedSince != 0 && now-a.node.awaitedSince < a.allowance.Extend(awaitNodeLease)
}

// scheduleNode has a node's lease judged if any answer depends on it.
func (t *Table) scheduleNode(now time.Duration, a *agentState) {
	n := &a.node
	n.needed = a.tracked && (!n.failed || n.hasInventory() && n.version != 0)
	t.schedule(now, a, &n.entry)
}

// recordFailure says whether the catalog has an agent's node as failed.
func (t *Table) recordFailure(now time.Duration, a *agentState, failed bool) {
	if a.node.failed && !failed {
		a.node.over = false // its agent has synced, so a peer may hear it
	}
	a.node.failed = failed
	t.scheduleNode(now, a)
}

// offerNode takes a lease from an agent or a peer. It returns false if the lease does not
// count because this server's copy of the inventory is not the agent's.
func (t *Table) offerNode(now time.Duration, a *agentState, given *pb.NodeLease) (matches bool) {
	n := &a.node
	if given.Version < n.inventoryVersion {
		return true
	}
	matches = t.takeInventory(now, a, given)
	n.mismatched = !matches
	if matches {
		n.inventoryVersion = given.Version
	}
	if matches && given.Deadline != 0 {
		t.renewNode(now, a, time.Duration(given.Deadline), time.Duration(given.Ttl))
	} else {
		n.awaitedSince = cmp.Or(n.awaitedSince, now)
	}
	if matches && n.failed {
		t.scheduleNode(now, a)
	}
	return matches
}

// renewNode takes the deadline of a message that is no older than the last.
func (t *Table) renewNode(now time.Duration, a *agentState, deadline, ttl time.Duration) {
	n := &a.node
	deadline = min(deadline, now+ttl)
	// Every copy errs towards an earlier time, so the latest is the closest. Only a new TTL can bring the deadline forward.
	if ttl == n.ttl && (deadline <= n.deadline || overdue(now, deadline)) {
		return
	}
	plainRenewal, awaited := n.renewedInTime(now, deadline), n.missing && !n.failed
	n.version, n.status, n.deadline, n.ttl = 1, int8(pb.Status_PASSING), deadline, ttl
	if !overdue(now, deadline) {
		n.over, n.awaitedSince = false, 0
	}
	t.scheduleNode(now, a)
	switch {
	case awaited:
		t.noteDecided(a)
	case !plainRenewal:
		t.noteChange(Change{a.id, catalog.NodeKey}, catalog.ChecksOnly)
	}
}

// hearOlderAgent gives a lease to an agent that names no node_ttl. It has no inventory, so the catalog is taken at its word.
func (t *Table) hearOlderAgent(now time.Duration, a *agentState, sentAt time.Duration) {
	t.dropInventory(a)
	ttl := max(DefaultNodeTTL, silentAfter+a.extraSilence())
	t.renewNode(now, a, sentAt+ttl, ttl)
	t.scheduleNode(now, a)
}

// extendNode takes a peer's word that an agent lives, when no inventory comes with that.
func (t *Table) extendNode(now time.Duration, a *agentState, deadline, ttl time.Duration) {
	if overdue(now, deadline) || a.node.version != 0 && deadline <= a.node.deadline {
		return
	}
	if a.node.over {
		t.dropInventory(a) // it is from before the node failed
	}
	t.renewNode(now, a, deadline, ttl)
}

// knownInventory tells a peer what it need not send.
func (t *Table) knownInventory(a *agentState) *pb.KnownInventory {
	return &pb.KnownInventory{Version: a.node.inventoryVersion, Digest: t.inventoryOf(a).digest, TakesDifferences: !a.node.mismatched}
}

// reportNode gives a peer a node's lease, with the inventory if the peer's copy is older and differs.
func (t *Table) reportNode(now time.Duration, a *agentState, known *pb.KnownInventory, offset time.Duration) *pb.NodeLease {
	n := &a.node
	live := n.live(now, 0)
	if known == nil || !live && !a.awaited(now) {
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
	switch {
	case report.Version < known.Version || report.Digest == known.Digest:
	case known.TakesDifferences && len(n.inventory.items) > 0:
		for key, it := range n.inventory.items {
			report.Items = append(report.Items, it.stated.Proto(key))
		}
	default:
		report.Items, report.Complete = summaries(t.stated(a)), true
	}
	return report
}

// learnNode takes what a peer reports of a node's lease.
func (t *Table) learnNode(now time.Duration, a *agentState, answer *pb.LeaseAnswer, report *pb.LeaseReport) {
	switch given := report.Node; {
	case !answer.NodeLeases:
		ttl := cmp.Or(a.node.ttl, DefaultNodeTTL)
		t.extendNode(now, a, time.Duration(report.Heard)-a.extraSilence()+ttl, ttl)
	case given == nil:
	case given.Version != 0:
		t.offerNode(now, a, given)
	case given.Deadline != 0:
		t.extendNode(now, a, time.Duration(given.Deadline), time.Duration(given.Ttl))
	default:
		a.node.awaitedSince = cmp.Or(a.node.awaitedSince, now)
	}
}

// Failures lists the agents whose node's lease is over, and whose failure the leader has yet to record.
func (t *Table) Failures() (ids []pb.AgentID) {
	for id, a := range t.agents {
		if a.tracked && a.node.over && !a.node.failed {
			ids = append(ids, id)
		}
	}
	return ids
}

func summaries(inventory map[catalog.ItemKey]catalog.Summary) []*pb.ItemSummary {
	list := make([]*pb.ItemSummary, 0, len(inventory))
	for key, summary := range inventory {
		list = append(list, summary.Proto(key))
	}
	return list
}
