package lease

import (
	"maps"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// inventory is a server's copy of what an agent has on its node. It stores only the items in which that
// differs from the server's catalog, so a node that is in sync costs nothing for each of its items.
type inventory struct {
	// confirmed is set once the digest has matched the agent's. Until then the copy is a guess: the catalog itself.
	confirmed bool
	digest    uint64
	batch     uint64 // the last that the agent had made by then

	items map[catalog.ItemKey]*item
	// ahead holds the items that a later batch than that has changed, with the batch.
	ahead map[catalog.ItemKey]uint64
	// failing holds the IDs of the checks among the items that are not passing, by service ID.
	failing map[string]map[string]struct{}
}

type item struct {
	// stated is the agent's word over its link. newest is the same, unless Raft has brought a later one.
	stated, newest catalog.Summary
	// agreedAt is when the catalog came to hold both, or 0 while it does not.
	agreedAt time.Duration
	// withdrawn says that the catalog holds it at another endpoint than newest.
	withdrawn bool
}

// agreement is an item to forget, unless it has changed again since.
type agreement struct {
	agent     *agentState
	inventory *inventory
	key       catalog.ItemKey
	item      *item
	at        time.Duration
}

// after reports whether one batch follows another in the same run of an agent.
// Each run counts up from a random ID, so those of two runs are far apart.
func after(batch, other uint64) bool { return batch != 0 && batch-other-1 < 1<<32 }

// inventoryOf returns the copy of an agent's inventory, which starts as a guess.
func (t *Table) inventoryOf(a *agentState) *inventory {
	if a.node.inventory == nil {
		a.node.inventory = &inventory{digest: t.catalogOf(a).InventoryDigest(a.id)}
	}
	return a.node.inventory
}

// stated lists a whole inventory.
func (t *Table) stated(a *agentState) map[catalog.ItemKey]catalog.Summary {
	all := maps.Collect(t.catalogOf(a).Summaries(a.id))
	for key, it := range a.node.inventory.items {
		all[key] = it.stated
	}
	maps.DeleteFunc(all, func(_ catalog.ItemKey, summary catalog.Summary) bool { return summary == catalog.Summary{} })
	return all
}

// takeInventory applies the items that came with a lease, and reports whether the copy is then the agent's inventory.
func (t *Table) takeInventory(now time.Duration, a *agentState, given *pb.NodeLease) bool {
	inv := t.inventoryOf(a)
	if given.Complete {
		t.stateAll(now, a, given.Items)
	} else {
		for _, m := range given.Items {
			key, summary := catalog.SummaryFromProto(m)
			t.state(now, a, key, summary)
		}
	}
	if inv.digest != given.Digest {
		return false
	}

	if !inv.confirmed {
		inv.confirmed = true
		t.noteAllItems(a)
	}
	inv.batch = given.Batch
	for key, batch := range inv.ahead {
		if !after(batch, inv.batch) {
			delete(inv.ahead, key)
			it := inv.items[key]
			t.show(now, a, key, it, it.stated, t.catalogOf(a).Summary(a.id, key))
		}
	}
	return true
}

// stateAll takes the agent's word on its whole inventory.
func (t *Table) stateAll(now time.Duration, a *agentState, items []*pb.ItemSummary) {
	unmentioned := t.stated(a)
	a.node.inventory.makeRoom(len(items) - len(unmentioned))
	for _, m := range items {
		key, summary := catalog.SummaryFromProto(m)
		if old, found := unmentioned[key]; !found || old != summary {
			t.state(now, a, key, summary)
		}
		delete(unmentioned, key)
	}
	for key := range unmentioned {
		t.state(now, a, key, catalog.Summary{})
	}
}

// state takes the agent's word on one item.
func (t *Table) state(now time.Duration, a *agentState, key catalog.ItemKey, summary catalog.Summary) {
	inv, held := a.node.inventory, t.catalogOf(a).Summary(a.id, key)
	it := inv.items[key]
	if it == nil {
		// Past the bound the digest cannot match, so the lease does not count.
		if summary == held || len(inv.items) >= maxPerAgent {
			return
		}
		it = inv.add(key, held)
	}
	inv.digest += summary.Hash(key) - it.stated.Hash(key)
	it.stated = summary
	if _, superseded := inv.ahead[key]; superseded {
		summary = it.newest
	}
	t.show(now, a, key, it, summary, held)
}

// catalogChanged keeps the copy as it was, by storing what the catalog no longer holds.
func (t *Table) catalogChanged(now time.Duration, change catalog.ItemChange) {
	a := t.agents[change.Agent]
	if a == nil || a.node.inventory == nil {
		return
	}
	inv := a.node.inventory
	if !inv.confirmed {
		t.dropInventory(a)
		return
	}
	it := inv.items[change.Key]
	if it == nil {
		it = inv.add(change.Key, change.Was)
	}
	newest := it.newest
	if after(change.Batch, inv.batch) {
		newest, inv.ahead[change.Key] = change.Is, change.Batch
	}
	t.show(now, a, change.Key, it, newest, change.Is)
}

// show makes newest the word that answers go by, while the catalog holds held.
func (t *Table) show(now time.Duration, a *agentState, key catalog.ItemKey, it *item, newest, held catalog.Summary) {
	inv := a.node.inventory
	if old := it.newest; old != newest {
		inv.setNewest(key, it, newest)
		t.noteFailing(a, old)
		t.noteFailing(a, newest)
	}
	withdrawn := held.Endpoint != 0 && held.Endpoint != newest.Endpoint
	if withdrawn {
		t.withdrawn[Change{a.id, key}] = struct{}{}
	}
	if withdrawn != it.withdrawn {
		t.noteChange(Change{a.id, key}, catalog.Listing)
	}
	it.withdrawn, it.agreedAt = withdrawn, 0
	if it.stated == held && newest == held {
		it.agreedAt = now
		t.agreeing = append(t.agreeing, agreement{a, inv, key, it, now})
	}
}

// noteFailing names the service or node whose answers a failing check bears on. The catalog may lack the check, so its ID would not do.
func (t *Table) noteFailing(a *agentState, summary catalog.Summary) {
	if summary.Status > pb.Status_PASSING {
		t.noteChange(Change{a.id, catalog.ServiceKey(summary.ServiceID)}, catalog.ChecksOnly)
	}
}

// noteAllItems is for an inventory that begins or ceases to count.
func (t *Table) noteAllItems(a *agentState) {
	n := &a.node
	if n.failed {
		t.noteChange(Change{a.id, catalog.NodeKey}, catalog.ChecksOnly) // only a lease with an inventory overrules that
	}
	for key, it := range n.inventory.items {
		t.noteFailing(a, it.newest)
		if it.withdrawn {
			t.noteChange(Change{a.id, key}, catalog.Listing)
		}
	}
}

// forgetAgreed drops the items that the catalog has held for a while. It cannot do so at once: a reader
// that still has the catalog from before a removal would then serve the removed instance again.
func (t *Table) forgetAgreed(now time.Duration) {
	for work := 0; work < workAtOnce && len(t.agreeing) > 0 && now-t.agreeing[0].at > ViewLife; work++ {
		first := t.agreeing[0]
		t.agreeing[0], t.agreeing = agreement{}, t.agreeing[1:]
		if first.agent.node.inventory == first.inventory && first.item.agreedAt == first.at {
			first.item.agreedAt = 0
			first.inventory.remove(first.key, first.item)
			delete(t.withdrawn, Change{first.agent.id, first.key})
		}
	}
	if len(t.agreeing) == 0 {
		t.agreeing = nil
	}
}

func (t *Table) dropInventory(a *agentState) {
	inv := a.node.inventory
	if inv == nil {
		return
	}
	for key := range inv.items {
		delete(t.withdrawn, Change{a.id, key})
	}
	if inv.confirmed {
		t.noteAllItems(a)
	}
	a.node.inventory = nil
}

func (inv *inventory) makeRoom(items int) {
	if inv.items == nil && items > 0 {
		inv.items, inv.ahead, inv.failing = make(map[catalog.ItemKey]*item, items), map[catalog.ItemKey]uint64{}, map[string]map[string]struct{}{}
	}
}

func (inv *inventory) add(key catalog.ItemKey, summary catalog.Summary) *item {
	inv.makeRoom(1)
	it := &item{stated: summary}
	inv.items[key] = it
	inv.setNewest(key, it, summary)
	return it
}

func (inv *inventory) remove(key catalog.ItemKey, it *item) {
	inv.setNewest(key, it, catalog.Summary{})
	delete(inv.items, key)
	delete(inv.ahead, key)
	if len(inv.items) == 0 {
		inv.items, inv.ahead, inv.failing = nil, nil, nil // a map never gives its room back
	}
}

func (inv *inventory) setNewest(key catalog.ItemKey, it *item, newest catalog.Summary) {
	if old := it.newest; old.Status > pb.Status_PASSING {
		delete(inv.failing[old.ServiceID], key.ID)
		if len(inv.failing[old.ServiceID]) == 0 {
			delete(inv.failing, old.ServiceID)
		}
	}
	it.newest = newest
	if newest.Status > pb.Status_PASSING {
		if inv.failing[newest.ServiceID] == nil {
			inv.failing[newest.ServiceID] = map[string]struct{}{}
		}
		inv.failing[newest.ServiceID][key.ID] = struct{}{}
	}
}
