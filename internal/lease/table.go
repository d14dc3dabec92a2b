package lease

import (
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

// Table is one server's knowledge of every lease. Nothing in it is stored.
type Table struct {
	server  string
	catalog *catalog.State
	holders map[string]*holder
	due     dueHeap
	rounds  []*round // oldest first
	missing int      // counts the entries that lack a lease
	absent  map[*holder]struct{}

	agreeing  map[*holder]struct{} // its inventory has items to forget
	withdrawn map[Change]struct{}  // the services and nodes that a stored item has, or had, at another endpoint than the catalog

	changed  map[Change]struct{}
	disputed map[*entry]struct{} // the catalog's expiry mark differs from this server's judgement

	lastTick, nextPoll, nextSweep, nextForget, nextFetch time.Duration
	// since is when the server started or last stalled, and lastArrival when an agent last reported for the first time after that.
	since, lastArrival time.Duration
	settled            bool
}

// holder is one agent.
type holder struct {
	name    string
	entries map[string]*entry
	node    nodeLease
	tracked bool // the catalog has a node for it

	heardHere  time.Duration        // over its own link
	allowance  pacing.LoadAllowance // that its last message asked for
	heard      time.Duration        // by any server, plus its extraSilence
	confirmed  time.Duration        // when the peers were last asked about it, with an outcome to trust
	fetchAt    time.Duration        // when its turn comes to have its missing leases asked for
	highest    uint64               // of any lease
	highestOwn uint64               // of the leases from its own link
}

// entry is a lease, a check that needs one, or both.
type entry struct {
	holder *holder
	id     string
	// check is the catalog's record, or nil if that is absent or critical and so needs no lease.
	check *pb.Check

	version       uint64 // 0 for no lease
	status        pb.Status
	ended         bool
	over          bool // judged by this server
	deadline, ttl time.Duration
	lastHeartbeat int64
	output        string

	updated      time.Duration
	missingSince time.Duration // since when the check has lacked a lease that counts, or 0
	askedAt      time.Duration // of the latest round that it was in
	heapIndex    int           // -1 while not in Table.due
}

// NewTable returns the table of the named server, which starts now.
func NewTable(now time.Duration, server string) *Table {
	return &Table{
		server: server, catalog: catalog.New(), holders: map[string]*holder{}, absent: map[*holder]struct{}{},
		agreeing: map[*holder]struct{}{}, withdrawn: map[Change]struct{}{},
		changed: map[Change]struct{}{}, disputed: map[*entry]struct{}{},
		lastTick: now, since: now, lastArrival: now,
	}
}

// Apply moves on to the catalog that some Raft entries have made.
func (t *Table) Apply(now time.Duration, state *catalog.State, changes catalog.Changes) {
	t.catalog = state
	for _, change := range changes.Holders {
		t.track(now, change.Holder, change.Present)
	}
	for _, change := range changes.Checks {
		t.expectCheck(now, Key{change.Holder, change.ID}, change.Check)
	}
	for _, change := range changes.Items {
		t.catalogChanged(now, change)
	}
}

// Restore moves on to a catalog that may differ anywhere from the last. The leases and inventories stay.
func (t *Table) Restore(now time.Duration, state *catalog.State) {
	old := t.catalog
	t.catalog = state
	for _, h := range t.holders {
		t.track(now, h.name, false)
		for _, e := range h.entries {
			t.expectCheck(now, Key{h.name, e.id}, nil)
		}
		if h.node.inventory != nil {
			t.catalogReplaced(now, h, old)
		}
	}
	for node := range state.Agents() {
		t.track(now, node.Holder, true)
		for check := range state.Checks(node.Name) {
			t.expectCheck(now, Key{node.Holder, check.Id}, check)
		}
	}
}

// track says whether the catalog has a node for an agent. Only then is its lease judged, and can it be found Silent.
func (t *Table) track(now time.Duration, name string, tracked bool) {
	h := t.holder(name)
	if tracked && !h.tracked {
		h.heard = max(h.heard, now)
		if !t.settled && h.heardHere < t.since {
			t.absent[h] = struct{}{}
		}
	}
	h.tracked = tracked
	t.scheduleNode(now, h)
}

// expectCheck gives the catalog's record of a check, or nil once there is none.
func (t *Table) expectCheck(now time.Duration, key Key, check *pb.Check) {
	if key.Check == catalog.SerfCheckID {
		t.recordFailure(now, t.holder(key.Holder), check.GetStatus() != pb.Status_PASSING)
		return
	}
	if !Needed(check) {
		check = nil
	}
	e := t.lookUp(key)
	if e == nil && check == nil {
		return
	}
	if e == nil {
		e = t.holder(key.Holder).add(key.Check)
	}
	if check.GetLeaseFloor() != e.check.GetLeaseFloor() {
		e.over = false
	}
	if check != nil {
		e.id, e.holder.entries[check.Id] = check.Id, e // with the catalog's string, and not a copy
	}
	e.check, e.updated = check, now
	t.schedule(now, e)
}

// Receive takes a whole message from an agent's link, and reports whether the agent must send its whole inventory.
func (t *Table) Receive(now time.Duration, name string, up *pb.LinkUp) (wantsInventory bool) {
	h, sentAt := t.holder(name), min(time.Duration(up.SentAt), now)
	if h.heardHere < t.since && sentAt >= t.since {
		t.lastArrival = now
	}
	h.allowance = pacing.Received(up.Slack)
	if up.Node != nil {
		wantsInventory = !t.offerNode(now, h, up.Node)
	} else if sentAt >= h.heardHere {
		t.hearOlderAgent(now, h, sentAt)
	}
	h.heardHere, h.heard = max(h.heardHere, sentAt), max(h.heard, sentAt+h.extraSilence())
	if up.Complete {
		for _, e := range h.entries {
			e.ended = true
		}
	}
	for _, lease := range up.Leases {
		t.offer(now, h, lease)
		h.highestOwn = max(h.highestOwn, lease.Version)
	}
	t.stopAwaiting(now, h)
	return wantsInventory
}

// offer keeps a lease unless a higher version is known. A later deadline proves nothing:
// the agent may have shortened the TTL since.
func (t *Table) offer(now time.Duration, h *holder, lease *pb.Lease) {
	e := h.entries[lease.CheckId]
	if e == nil {
		if len(h.entries) >= maxPerHolder {
			return // its check, if it ever comes, will read critical
		}
		e = h.add(lease.CheckId)
	}
	if lease.Version < e.version {
		return
	}
	e.ended, e.updated = lease.Ended, now
	deadline := min(time.Duration(lease.Deadline), now+time.Duration(lease.Ttl))
	if lease.Version == e.version && (deadline <= e.deadline || deadline+askAfter <= now) {
		return // both copies err towards an earlier time, so the later one is the closer
	}

	plainRenewal := e.counts(e.check) && e.check.GetExpiry() == nil && e.status == lease.Status &&
		now < e.deadline+askAfter && deadline >= e.deadline
	e.version, e.status, e.output, e.over = lease.Version, lease.Status, lease.Output, false
	e.deadline, e.ttl, e.lastHeartbeat = deadline, time.Duration(lease.Ttl), lease.LastHeartbeat
	h.highest = max(h.highest, lease.Version)
	t.schedule(now, e)
	if !plainRenewal && e.check != nil {
		t.changed[e.change()] = struct{}{}
	}
}

// Highest is the highest version of any lease that an agent has sent.
func (t *Table) Highest(name string) uint64 {
	if h := t.holders[name]; h != nil {
		return max(h.highest, h.node.inventoryVersion)
	}
	return 0
}

// LastHeartbeat is the time that came with a lease, by its agent's wall clock, or 0.
func (t *Table) LastHeartbeat(key Key) int64 {
	if e := t.lookUp(key); e != nil {
		return e.lastHeartbeat
	}
	return 0
}

// SilentAfter is how long after its last message an agent can be found Silent.
func (t *Table) SilentAfter(name string) time.Duration {
	if h := t.holders[name]; h != nil {
		return silentAfter + h.extraSilence()
	}
	return silentAfter
}

// Silent reports whether it is certain that no server has heard from an agent for SilentAfter.
func (t *Table) Silent(name string) bool {
	h := t.holders[name]
	return h != nil && h.silent()
}

// AllSilent lists the agents that are Silent and have a node.
func (t *Table) AllSilent() (names []string) {
	for name, h := range t.holders {
		if h.tracked && h.silent() {
			names = append(names, name)
		}
	}
	return names
}

// TakeChanged returns the items of which an answer may have to say something new, other than by a renewal in good time.
func (t *Table) TakeChanged() map[Change]struct{} {
	if len(t.changed) == 0 {
		return nil
	}
	changed := t.changed
	t.changed = map[Change]struct{}{}
	return changed
}

// sweep drops what neither the catalog nor an agent has a use for.
func (t *Table) sweep(now time.Duration) {
	for name, h := range t.holders {
		abandoned := !h.tracked && now-h.heard > orphanLife
		for id, e := range h.entries {
			if e.check == nil && now-e.updated > orphanLife && (abandoned || e.ended || now > e.deadline) {
				delete(h.entries, id)
			}
		}
		if abandoned && len(h.entries) == 0 {
			t.dropInventory(h)
			delete(t.holders, name)
		}
	}
}

func (t *Table) holder(name string) *holder {
	h := t.holders[name]
	if h == nil {
		h = &holder{name: name, entries: map[string]*entry{}, heardHere: never, heard: never, confirmed: never, fetchAt: never}
		h.node.entry = entry{holder: h, heapIndex: -1}
		t.holders[name] = h
	}
	return h
}

func (t *Table) lookUp(key Key) *entry {
	if h := t.holders[key.Holder]; h != nil {
		return h.entries[key.Check]
	}
	return nil
}

func (h *holder) silent() bool { return h.confirmed-h.heard >= silentAfter }

func (h *holder) extraSilence() time.Duration { return h.allowance.SilentAfter() - silentAfter }

func (h *holder) add(id string) *entry {
	e := &entry{holder: h, id: id, heapIndex: -1}
	h.entries[id] = e
	return e
}

func (e *entry) change() Change {
	if e.isNode() {
		return Change{e.holder.name, catalog.NodeKey}
	}
	return Change{e.holder.name, catalog.CheckKey(e.id)}
}
