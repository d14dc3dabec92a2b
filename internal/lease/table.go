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
	agents  map[pb.AgentID]*agentState
	due     dueHeap
	rounds  []*round // oldest first
	missing int      // counts the entries that lack a lease
	absent  map[*agentState]struct{}

	agreeing  map[*agentState]struct{} // its inventory has items to forget
	withdrawn map[Change]struct{}      // the services and nodes that a stored item has, or had, at another endpoint than the catalog

	changed  map[Change]struct{}
	disputed map[*entry]struct{} // the catalog's recorded expiry differs from this server's judgement

	lastTick, nextPoll, nextSweep, nextForget, nextFetch time.Duration
	// since is when the server started or last stalled, and lastArrival when an agent last reported for the first time after that.
	since, lastArrival time.Duration
	settled            bool
}

// agentState is all that a Table knows of one agent.
type agentState struct {
	id      pb.AgentID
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
	agent *agentState
	id    string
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
		server: server, catalog: catalog.New(), agents: map[pb.AgentID]*agentState{}, absent: map[*agentState]struct{}{},
		agreeing: map[*agentState]struct{}{}, withdrawn: map[Change]struct{}{},
		changed: map[Change]struct{}{}, disputed: map[*entry]struct{}{},
		lastTick: now, since: now, lastArrival: now,
	}
}

// Apply moves on to the catalog that some Raft entries have made.
func (t *Table) Apply(now time.Duration, state *catalog.State, changes catalog.Changes) {
	t.catalog = state
	for _, change := range changes.Agents {
		t.track(now, change.Agent, change.Present)
	}
	for _, change := range changes.Checks {
		t.expectCheck(now, Key{change.Agent, change.ID}, change.Check)
	}
	for _, change := range changes.Items {
		t.catalogChanged(now, change)
	}
}

// Restore moves on to a catalog that may differ anywhere from the last. The leases and inventories stay.
func (t *Table) Restore(now time.Duration, state *catalog.State) {
	old := t.catalog
	t.catalog = state
	for _, a := range t.agents {
		t.track(now, a.id, false)
		for _, e := range a.entries {
			t.expectCheck(now, Key{a.id, e.id}, nil)
		}
		if a.node.inventory != nil {
			t.catalogReplaced(now, a, old)
		}
	}
	for node := range state.Agents() {
		t.track(now, node.AgentID(), true)
		for check := range state.Checks(node.Name) {
			t.expectCheck(now, Key{node.AgentID(), check.Id}, check)
		}
	}
}

// track says whether the catalog has a node for an agent. Only then is its lease judged, and can it be found Silent.
func (t *Table) track(now time.Duration, id pb.AgentID, tracked bool) {
	a := t.agent(id)
	if tracked && !a.tracked {
		a.heard = max(a.heard, now)
		if !t.settled && a.heardHere < t.since {
			t.absent[a] = struct{}{}
		}
	}
	a.tracked = tracked
	t.scheduleNode(now, a)
}

// expectCheck gives the catalog's record of a check, or nil once there is none.
func (t *Table) expectCheck(now time.Duration, key Key, check *pb.Check) {
	if key.Check == catalog.SerfCheckID {
		t.recordFailure(now, t.agent(key.Agent), check.GetStatus() != pb.Status_PASSING)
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
		e = t.agent(key.Agent).add(key.Check)
	}
	if check.GetLeaseFloor() != e.check.GetLeaseFloor() {
		e.over = false
	}
	if check != nil {
		e.id, e.agent.entries[check.Id] = check.Id, e // with the catalog's string, and not a copy
	}
	e.check, e.updated = check, now
	t.schedule(now, e)
}

// Receive takes a whole message from an agent's link, and reports whether the agent must send its whole inventory.
func (t *Table) Receive(now time.Duration, id pb.AgentID, up *pb.LinkUp) (wantsInventory bool) {
	a, sentAt := t.agent(id), min(time.Duration(up.SentAt), now)
	if a.heardHere < t.since && sentAt >= t.since {
		t.lastArrival = now
	}
	a.allowance = pacing.Received(up.LoadAllowance)
	if up.Node != nil {
		wantsInventory = !t.offerNode(now, a, up.Node)
	} else if sentAt >= a.heardHere {
		t.hearOlderAgent(now, a, sentAt)
	}
	a.heardHere, a.heard = max(a.heardHere, sentAt), max(a.heard, sentAt+a.extraSilence())
	if up.Complete {
		for _, e := range a.entries {
			e.ended = true
		}
	}
	for _, lease := range up.Leases {
		t.offer(now, a, lease)
		a.highestOwn = max(a.highestOwn, lease.Version)
	}
	t.stopAwaiting(now, a)
	return wantsInventory
}

// offer keeps a lease unless a higher version is known. A later deadline proves nothing:
// the agent may have shortened the TTL since.
func (t *Table) offer(now time.Duration, a *agentState, lease *pb.Lease) {
	e := a.entries[lease.CheckId]
	if e == nil {
		if len(a.entries) >= maxPerAgent {
			return // its check, if it ever comes, will read critical
		}
		e = a.add(lease.CheckId)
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
	a.highest = max(a.highest, lease.Version)
	t.schedule(now, e)
	if !plainRenewal && e.check != nil {
		t.changed[e.change()] = struct{}{}
	}
}

// Highest is the highest version of any lease that an agent has sent.
func (t *Table) Highest(id pb.AgentID) uint64 {
	if a := t.agents[id]; a != nil {
		return max(a.highest, a.node.inventoryVersion)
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
func (t *Table) SilentAfter(id pb.AgentID) time.Duration {
	if a := t.agents[id]; a != nil {
		return silentAfter + a.extraSilence()
	}
	return silentAfter
}

// Silent reports whether it is certain that no server has heard from an agent for SilentAfter.
func (t *Table) Silent(id pb.AgentID) bool {
	a := t.agents[id]
	return a != nil && a.silent()
}

// AllSilent lists the agents that are Silent and have a node.
func (t *Table) AllSilent() (ids []pb.AgentID) {
	for id, a := range t.agents {
		if a.tracked && a.silent() {
			ids = append(ids, id)
		}
	}
	return ids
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
	for id, a := range t.agents {
		abandoned := !a.tracked && now-a.heard > orphanLife
		for id, e := range a.entries {
			if e.check == nil && now-e.updated > orphanLife && (abandoned || e.ended || now > e.deadline) {
				delete(a.entries, id)
			}
		}
		if abandoned && len(a.entries) == 0 {
			t.dropInventory(a)
			delete(t.agents, id)
		}
	}
}

func (t *Table) agent(id pb.AgentID) *agentState {
	a := t.agents[id]
	if a == nil {
		a = &agentState{id: id, entries: map[string]*entry{}, heardHere: never, heard: never, confirmed: never, fetchAt: never}
		a.node.entry = entry{agent: a, heapIndex: -1}
		t.agents[id] = a
	}
	return a
}

func (t *Table) lookUp(key Key) *entry {
	if a := t.agents[key.Agent]; a != nil {
		return a.entries[key.Check]
	}
	return nil
}

func (a *agentState) silent() bool { return a.confirmed-a.heard >= silentAfter }

func (a *agentState) extraSilence() time.Duration { return a.allowance.SilentAfter() - silentAfter }

func (a *agentState) add(id string) *entry {
	e := &entry{agent: a, id: id, heapIndex: -1}
	a.entries[id] = e
	return e
}

func (e *entry) change() Change {
	if e.isNode() {
		return Change{e.agent.id, catalog.NodeKey}
	}
	return Change{e.agent.id, catalog.CheckKey(e.id)}
}
