package lease

import (
	"slices"
	"time"

	"github.com/muster-registry/muster/catalog"
)

// Issuer is an agent's side of its leases: it numbers them, and queues each for every link.
type Issuer struct {
	version  uint64
	current  map[string]*issued
	node     ownNode
	outboxes []*Outbox
}

// issued is a check's latest lease. Each renewal overwrites it, so an Outbox that holds it needs no other.
type issued struct {
	Renewal
	dropped bool
}

// NewIssuer numbers leases from above start. The wall clock in nanoseconds makes a good start: it
// is above every earlier run's versions unless the clock went back, and then Outrank mends it.
func NewIssuer(start uint64, nodeTTL time.Duration) *Issuer {
	return &Issuer{
		version: start, current: map[string]*issued{},
		node: ownNode{ttl: nodeTTL, inventory: map[catalog.ItemKey]catalog.Summary{}},
	}
}

// Renew issues the next version of a lease, and returns that version.
func (i *Issuer) Renew(now time.Duration, renewal Renewal) uint64 {
	i.version++
	renewal.Version = i.version
	lease := i.current[renewal.Check]
	if lease == nil {
		lease = &issued{}
		i.current[renewal.Check] = lease
	}
	previous := lease.Renewal
	lease.Renewal = renewal
	for _, outbox := range i.outboxes {
		if outbox.add(now, lease, previous) {
			outbox.moved()
		}
	}
	return renewal.Version
}

// Drop forgets a lease that has ended, once the catalog has no use for it.
func (i *Issuer) Drop(check string) {
	if lease := i.current[check]; lease != nil {
		lease.dropped = true
		delete(i.current, check)
	}
}

// Open starts a link whose server has just sent its clock reading. All leases are due on it at once.
func (i *Issuer) Open(now, serverClock time.Duration, moved func()) *Outbox {
	outbox := &Outbox{issuer: i, moved: moved, changed: map[catalog.ItemKey]struct{}{}}
	for _, key := range i.node.recent {
		outbox.changed[key] = struct{}{}
	}
	outbox.skew.Observe(now, serverClock)
	outbox.replace(now, i.current)
	i.outboxes = append(i.outboxes, outbox)
	return outbox
}

// Close ends a link.
func (i *Issuer) Close(outbox *Outbox) {
	i.outboxes = slices.DeleteFunc(i.outboxes, func(open *Outbox) bool { return open == outbox })
}

// Observe takes a clock reading from a link's server. After a slow start it can show that the
// deadlines already sent were much too early. The server may have judged those versions, so all are issued anew.
func (i *Issuer) Observe(now time.Duration, outbox *Outbox, serverClock time.Duration) {
	outbox.skew.Observe(now, serverClock)
	if offset := outbox.skew.Offset(); offset-outbox.lowest > skewTolerance && outbox.earliest < now+offset+correctWithin {
		i.reissue(now)
	}
}

// Outrank takes the highest version that a server knows, and goes above it if it is from an earlier run.
func (i *Issuer) Outrank(now time.Duration, highest uint64) {
	if highest > i.version {
		// Other servers may know a few more. The low bits keep two runs that outrank the same version apart.
		i.version = highest + 1<<32 + i.version%(1<<32)
		i.reissue(now)
	}
}

func (i *Issuer) reissue(now time.Duration) {
	for _, lease := range i.current {
		i.version++
		lease.Version = i.version
	}
	for _, outbox := range i.outboxes {
		outbox.replace(now, i.current)
		outbox.moved()
	}
}
