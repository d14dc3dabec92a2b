package lease

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// A change to the inventory leaves within inventoryDelay. That lets many share a message, and in a sound
	// cluster lets Raft come first, so that readers get a failure together with its output.
	inventoryDelay = 50 * time.Millisecond
	// maxPartBytes bounds the items in one message.
	maxPartBytes = 256 << 10
	// A new link starts with the last maxRecent items that changed. Its server's catalog then seldom
	// lacks any other, so that the whole inventory need not follow, even after an outage.
	maxRecent = 32
)

// ownNode is an agent's side of its node's lease.
type ownNode struct {
	ttl       time.Duration
	inventory map[catalog.ItemKey]catalog.Summary
	recent    []catalog.ItemKey // oldest first
	digest    uint64
	batch     uint64
	// The lease is renewed only before this time.
	vouchedUntil time.Duration
}

// Report changes the inventory. No message holds only some of the items.
func (i *Issuer) Report(now time.Duration, items map[catalog.ItemKey]catalog.Summary) {
	n := &i.node
	for key, summary := range items {
		old := n.inventory[key]
		if summary == old {
			continue
		}
		n.digest += summary.Hash(key) - old.Hash(key)
		n.inventory[key] = summary
		if summary == (catalog.Summary{}) {
			delete(n.inventory, key)
		}
		n.recent = append(n.recent[max(len(n.recent)+1-maxRecent, 0):], key)
		// Raft brings good news by itself, and a server that lacks it errs on the safe side.
		goodNews := summary.Status != 0 && summary.Status < old.Status && summary.ServiceID == old.ServiceID
		for _, outbox := range i.outboxes {
			delay := inventoryDelay
			if goodNews {
				delay = outbox.allowance.Extend(delay)
			}
			outbox.changed[key] = struct{}{}
			if outbox.sendBy(now + delay) {
				outbox.moved()
			}
		}
	}
}

// Batched gives the ID of a batch that was made from the inventory as it is now. Within a run, IDs must count up by one.
func (i *Issuer) Batched(id uint64) { i.node.batch = id }

// Vouch lets the node's lease be renewed until a time, up to which the inventory is sure to be kept current.
// A time that has passed holds the lease back.
func (i *Issuer) Vouch(now, until time.Duration) {
	i.node.vouchedUntil = until
	for _, outbox := range i.outboxes {
		if outbox.heldBack && now < until && outbox.sendBy(now) {
			outbox.moved()
		}
	}
}

// SendInventory has the whole inventory leave at once: the link's server has asked for it.
func (o *Outbox) SendInventory(now time.Duration) {
	o.wholeInventory = true
	o.sendBy(now)
}

// takeNode renews the node's lease, unless it is held back, and adds what has changed in the inventory.
func (o *Outbox) takeNode(now, offset time.Duration) *pb.NodeLease {
	n := &o.issuer.node
	o.issuer.version++
	lease := &pb.NodeLease{Version: o.issuer.version, Ttl: int64(n.ttl), Digest: n.digest, Batch: n.batch, Complete: o.wholeInventory}
	o.heldBack = now >= n.vouchedUntil
	if !o.heldBack {
		lease.Deadline = int64(now + n.ttl + offset)
	}
	if o.wholeInventory {
		lease.Items = summaries(n.inventory)
	} else {
		for key := range o.changed {
			lease.Items = append(lease.Items, n.inventory[key].Proto(key))
		}
	}
	if len(o.changed) > 0 {
		o.changed = map[catalog.ItemKey]struct{}{}
	}
	o.wholeInventory = false
	return lease
}

// Split cuts a message into parts of bounded size, to be sent in order. A Joiner puts them together again.
func Split(up *pb.LinkUp) (parts []*pb.LinkUp) {
	items, start, size := up.Node.Items, 0, 0
	for end, item := range items {
		if size >= maxPartBytes {
			parts = append(parts, &pb.LinkUp{SentAt: up.SentAt, LoadAllowance: up.LoadAllowance, Node: &pb.NodeLease{Items: items[start:end], Partial: true}})
			start, size = end, 0
		}
		size += proto.Size(item)
	}
	up.Node.Items = items[start:]
	return append(parts, up)
}

// Joiner undoes Split for one link. The zero value is ready for use.
type Joiner struct{ items []*pb.ItemSummary }

// Add takes the link's next message. It reports whether that was a last part, which then holds the items of all.
func (j *Joiner) Add(up *pb.LinkUp) (whole bool, err error) {
	if up.Node == nil {
		return true, nil
	}
	if len(j.items)+len(up.Node.Items) > maxPerAgent {
		return false, errkind.Invalidf("the node's inventory has more than %d items", maxPerAgent)
	}
	for _, item := range up.Node.Items {
		if err := catalog.ValidateSummary(item); err != nil {
			return false, err
		}
	}
	j.items = append(j.items, up.Node.Items...)
	if up.Node.Partial {
		return false, nil
	}
	up.Node.Items, j.items = j.items, nil
	return true, nil
}
