package lease

import (
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// round is one question to the peers, and what will be judged when their time is up.
type round struct {
	askedAt time.Duration
	judged  []*agentState // those with entries in it
	// agents tells for each agent asked about whether a peer has heard from it since the peer's own start.
	agents      map[*agentState]bool
	settledPeer bool
}

// awaits is false of an entry that has since been renewed, asked about again or settled.
func (r *round) awaits(e *entry) bool {
	return e.stage == asked && e.askAt == r.askedAt
}

// Tick judges what the peers were asked about long enough ago, and returns the next question
// for all of them, if there is one. Give their answers to Learn.
func (t *Table) Tick(now time.Duration) *pb.LeaseQuestion {
	gap := now - t.lastTick
	t.lastTick = now
	if gap > stall {
		t.since, t.lastArrival, t.settled = now, now, false
	}
	t.settled = t.settled || now-t.lastArrival >= quietPeriod || now-max(t.since, t.lastQueued) >= maxUnsettled

	// Answers that came during a shorter gap get one more tick to be read.
	listenedUntil := now - max(gap-TickEvery, 0)
	for len(t.rounds) > 0 && (gap > hiccup || listenedUntil-t.rounds[0].askedAt >= judgeAfter) {
		t.conclude(now, t.rounds[0], gap <= hiccup)
		t.rounds[0], t.rounds = nil, t.rounds[1:]
	}
	t.forgetAgreed(now)
	t.fetchAbsent(now)
	t.Announce(now)
	return t.ask(now)
}

func (t *Table) ask(now time.Duration) *pb.LeaseQuestion {
	poll := now >= t.nextPoll
	if !poll && len(t.due) == 0 {
		return nil
	}
	r := &round{askedAt: now, agents: map[*agentState]bool{}}
	question := &pb.LeaseQuestion{Clock: int64(now), Holders: map[string]uint64{}}
	for work := 0; len(t.due) > 0 && work < workAtOnce; {
		a := t.due[0]
		t.due[0], t.due, a.hasDue = nil, t.due[1:], false
		if added := t.addDue(r, a); added > 0 {
			r.judged, r.agents[a], work = append(r.judged, a), false, work+added
			// What a peer told before may have come out too early, so a judgement asks for that again.
			question.Holders[string(a.id)] = a.highestOwn
		}
	}
	if poll {
		t.nextPoll = now + t.allowance.PollEvery()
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

// addDue puts an agent's entries that are still due into a round, and returns the work that judging them would make.
func (t *Table) addDue(r *round, a *agentState) (work int) {
	for e := range a.all() {
		if e.stage != due {
			continue
		}
		e.stage, e.askAt = asked, r.askedAt
		work++
		if e.isNode {
			work += t.size(a)
		}
	}
	return work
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
	for _, a := range r.judged {
		for e := range a.all() {
			if !r.awaits(e) {
				continue
			}
			if certain(a) && !t.onItsWay(r.askedAt, a, e) && !e.live(r.askedAt, e.floor) {
				e.over = true
				t.noteChange(a.change(e), catalog.ChecksOnly)
			}
			t.schedule(now, a, e)
		}
	}
}

// onItsWay reports whether there is reason to wait for a lease rather than judge it.
func (t *Table) onItsWay(now time.Duration, a *agentState, e *entry) bool {
	// In a rush on a large cluster, a lease can be well behind its status. No deadline is known to have passed, so there is time.
	behindItsStatus := e.missing && now-e.since < time.Duration(max(a.allowance, t.allowance))
	return behindItsStatus || e.isNode && a.awaited(now)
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
	for e := range a.entries.all() {
		if e.version > version {
			leases = append(leases, &pb.Lease{
				CheckId: a.entries.id(e), Version: e.version, Status: e.leaseStatus(), Deadline: int64(e.deadline + offset),
				Ttl: int64(e.ttl), LastHeartbeat: e.lastHeartbeat, Output: a.entries.output(e), Ended: e.ended,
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
			if !a.find(lease.CheckId).cutShortBy(lease, now-askedAt) {
				t.offer(now, a, lease)
			}
		}
	}
}

// cutShortBy reports whether a peer's lease may end before this one only because its question was
// slow. Taking it could get a version judged that the agent's own link is about to bring in good time.
func (e *entry) cutShortBy(lease *pb.Lease, roundTrip time.Duration) bool {
	if e == nil || !e.counts(e.floor) || lease.Status != e.leaseStatus() || time.Duration(lease.Ttl) != e.ttl {
		return false
	}
	early := e.deadline - time.Duration(lease.Deadline)
	return early > 0 && early <= roundTrip
}
