package lease

import (
	"container/heap"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

// round is one question to the peers, and what will be judged when their time is up.
type round struct {
	askedAt time.Duration
	entries []*entry // in the order in which they were due
	// agents tells for each agent asked about whether a peer has heard from it since the peer's own start.
	agents      map[*agentState]bool
	settledPeer bool
}

// awaits is false of an entry that has since been renewed, asked about again or settled.
func (r *round) awaits(e *entry) bool {
	return e.heapIndex < 0 && e.askedAt == r.askedAt && e.needsJudging()
}

// Tick judges what the peers were asked about long enough ago, and returns the next question
// for all of them, if there is one. Give their answers to Learn.
func (t *Table) Tick(now time.Duration) *pb.LeaseQuestion {
	gap := now - t.lastTick
	t.lastTick = now
	if gap > stall {
		t.since, t.lastArrival, t.settled = now, now, false
	}
	t.settled = t.settled || now-t.lastArrival >= quietPeriod || now-t.since >= maxUnsettled

	// Answers that came during a shorter gap get one more tick to be read.
	listenedUntil := now - max(gap-TickEvery, 0)
	for len(t.rounds) > 0 && (gap > hiccup || listenedUntil-t.rounds[0].askedAt >= judgeAfter) {
		t.conclude(now, t.rounds[0], gap <= hiccup)
		t.rounds[0], t.rounds = nil, t.rounds[1:]
	}
	if now >= t.nextSweep {
		t.sweep(now)
		t.nextSweep = now + orphanLife/2
	}
	if now >= t.nextForget {
		t.forgetAgreed(now)
		t.nextForget = now + ViewLife
	}
	t.fetchAbsent(now)
	return t.ask(now)
}

func (t *Table) ask(now time.Duration) *pb.LeaseQuestion {
	poll := now >= t.nextPoll
	if !poll && (len(t.due) == 0 || t.due[0].askAt > now) {
		return nil
	}
	r := &round{askedAt: now, agents: map[*agentState]bool{}}
	question := &pb.LeaseQuestion{Clock: int64(now), Holders: map[string]uint64{}}
	for len(t.due) > 0 && t.due[0].askAt <= now {
		e := t.due[0].entry
		heap.Pop(&t.due)
		e.askedAt = now
		r.entries, r.agents[e.agent] = append(r.entries, e), false
		// What a peer told before may have come out too early, so a judgement asks for that again.
		question.Holders[string(e.agent.id)] = e.agent.highestOwn
	}
	if poll {
		t.nextPoll = now + pollEvery
		for _, a := range t.agents {
			overdue := a.tracked && now-a.heardHere > a.allowance.Extend(KeepAlive)+hiccup
			if _, asked := r.agents[a]; overdue && !asked && now >= a.fetchAt && !t.isAbsent(a) {
				r.agents[a], question.Holders[string(a.id)] = false, a.highest
			}
		}
	}
	if len(r.agents) == 0 {
		return nil
	}
	question.Inventories = make(map[string]*pb.KnownInventory, len(r.agents))
	for a := range r.agents {
		question.Inventories[string(a.id)] = t.knownInventory(a)
	}
	t.rounds = append(t.rounds, r)
	return question
}

// conclude judges the leases of a round that are still due. What cannot be told is asked again.
func (t *Table) conclude(now time.Duration, r *round, listened bool) {
	certain := func(a *agentState) bool {
		vouched := (r.settledPeer || r.agents[a]) && r.askedAt-t.since >= redial
		return listened && (t.settled || vouched || a.heardHere >= t.since)
	}
	for a := range r.agents {
		if certain(a) {
			a.confirmed = r.askedAt
		}
	}
	for _, e := range r.entries {
		if !r.awaits(e) {
			continue
		}
		if certain(e.agent) && !e.onItsWay(r.askedAt) && !e.live(r.askedAt, e.check) {
			e.over = true
			t.changed[e.change()] = struct{}{}
		}
		t.schedule(now, e)
	}
}

// onItsWay reports whether there is reason to wait for a lease rather than judge it.
func (e *entry) onItsWay(now time.Duration) bool {
	// In a rush on a large cluster, a lease can be well behind its status. No deadline is known to have passed, so there is time.
	behindItsStatus := e.missingSince != 0 && now-e.missingSince < time.Duration(e.agent.allowance)
	return behindItsStatus || e.isNode() && e.agent.node.awaited(now)
}

// Judging counts the leases that the peers are being asked about.
func (t *Table) Judging() (leases int) {
	for _, r := range t.rounds {
		leases += len(r.entries)
	}
	return leases
}

// Answer replies to a peer's question, with times on the peer's clock.
func (t *Table) Answer(now time.Duration, question *pb.LeaseQuestion) *pb.LeaseAnswer {
	offset := time.Duration(question.Clock) - now
	attentive := now-t.lastTick <= hiccup
	answer := &pb.LeaseAnswer{Settled: t.settled && attentive, NodeLeases: true}
	for id, known := range question.Holders {
		a := t.agents[pb.AgentID(id)]
		if a == nil {
			continue
		}
		// The question may have waited, so the offset can only make deadlines earlier. That is the
		// safe side for them, but not for heard: the asker allows for it in Learn.
		report := &pb.LeaseReport{Holder: id, Heard: int64(a.heardHere + a.extraSilence() + offset), Current: attentive && a.heardHere >= t.since}
		if a.highest > known {
			report.Leases = a.leasesAbove(known, offset)
		}
		report.Node = t.reportNode(now, a, question.Inventories[id], offset)
		answer.Reports = append(answer.Reports, report)
	}
	return answer
}

func (a *agentState) leasesAbove(version uint64, offset time.Duration) []*pb.Lease {
	var leases []*pb.Lease
	for _, e := range a.entries {
		if e.version > version {
			leases = append(leases, &pb.Lease{
				CheckId: e.id, Version: e.version, Status: e.status, Deadline: int64(e.deadline + offset),
				Ttl: int64(e.ttl), LastHeartbeat: e.lastHeartbeat, Output: e.output, Ended: e.ended,
			})
		}
	}
	return leases
}

// Learn takes a peer's answer to the question whose clock was askedAt.
func (t *Table) Learn(now, askedAt time.Duration, answer *pb.LeaseAnswer) {
	var open *round
	for _, r := range t.rounds {
		if r.askedAt == askedAt {
			open, r.settledPeer = r, r.settledPeer || answer.Settled
		}
	}
	for _, report := range answer.Reports {
		a := t.agents[report.AgentID()]
		if a == nil {
			continue
		}
		a.heard = max(a.heard, min(time.Duration(report.Heard)+now-askedAt, now))
		if open != nil && report.Current {
			open.agents[a] = true
		}
		t.learnNode(now, a, answer, report)
		for _, lease := range report.Leases {
			if !a.entries[lease.CheckId].cutShortBy(lease, now-askedAt) {
				t.offer(now, a, lease)
			}
		}
	}
}

// cutShortBy reports whether a peer's lease may end before this one only because its question was
// slow. Taking it could get a version judged that the agent's own link is about to bring in good time.
func (e *entry) cutShortBy(lease *pb.Lease, roundTrip time.Duration) bool {
	if e == nil || !e.counts(e.check) || lease.Status != e.status || time.Duration(lease.Ttl) != e.ttl {
		return false
	}
	early := e.deadline - time.Duration(lease.Deadline)
	return early > 0 && early <= roundTrip
}

// schedule puts an entry where it now belongs among those to ask about and those to record.
func (t *Table) schedule(now time.Duration, e *entry) {
	if e.check != nil && !e.isNode() && !e.recordedAsExpired(e.check) && (e.over || e.check.Expiry != nil) {
		t.disputed[e] = struct{}{}
	} else {
		delete(t.disputed, e)
	}

	wanted := e.needsJudging()
	missing := wanted && !e.counts(e.check)
	switch {
	case missing && e.missingSince == 0:
		e.missingSince, t.missing = now, t.missing+1
	case !missing && e.missingSince != 0:
		e.missingSince, t.missing = 0, t.missing-1
	}

	askAt := now + askAfter // a status can come through Raft before its lease has reached any server
	switch {
	case !missing:
		askAt = e.deadline + askAfter
	case t.isAbsent(e.agent):
		wanted, e.askedAt = false, never
	case e.agent.heardHere < t.since:
		t.nextFetch = max(t.nextFetch, askAt) + fetchEvery
		askAt, e.agent.fetchAt = t.nextFetch, t.nextFetch
	}
	switch {
	case wanted:
		t.due.put(e, askAt)
	case e.heapIndex >= 0:
		heap.Remove(&t.due, e.heapIndex)
	}
}

func (e *entry) needsJudging() bool {
	if e.check == nil || e.over || e.recordedAsExpired(e.check) {
		return false
	}
	return !e.counts(e.check) || e.status != pb.Status_CRITICAL
}
