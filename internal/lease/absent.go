package lease

import "time"

// A server that has just started lacks every lease, and the agents are on their way with their own. To fetch those from
// the peers as well would triple the work. So an agent is absent, and nothing is asked about it, until it reports, a
// read needs one of its leases, or no further agent has reported for a lull.
const (
	lull = 250 * time.Millisecond
	// The peers are then asked for one lease in each fetchEvery, since a question about them all would hold them up.
	fetchEvery = 100 * time.Microsecond
)

func (t *Table) isAbsent(a *agentState) bool {
	_, absent := t.absent[a]
	return absent
}

// stopAwaiting has the leases that an absent agent lacks asked about.
func (t *Table) stopAwaiting(now time.Duration, a *agentState) {
	if !t.isAbsent(a) {
		return
	}
	delete(t.absent, a)
	t.scheduleNode(now, a)
	for e := range a.entries.all() {
		if e.missing {
			t.schedule(now, a, e)
		}
	}
}

// fetchAbsent stops awaiting as many agents as the next tick can ask about.
func (t *Table) fetchAbsent(now time.Duration) {
	if !t.settled && now-t.lastArrival < lull {
		return
	}
	for a := range t.absent {
		if t.nextFetch > now+askAfter+TickEvery {
			return
		}
		t.stopAwaiting(now, a)
	}
}
