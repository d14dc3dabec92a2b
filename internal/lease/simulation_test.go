package lease

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

var seeds = flag.Uint64("seeds", 16, "how many simulations to run")

const (
	staleLimit = 250 * time.Millisecond
	// recovery is how long after trouble promise 2 holds again.
	recovery = 2 * time.Second
)

var (
	errStale      = errors.New("promise 1: a stale passing")
	errFalseAlarm = errors.New("promise 2: a false alarm")
	errUnsettled  = errors.New("not settled after the trouble")
)

// rule is one that the simulation's driver can take away.
type rule string

const (
	nothing            rule = ""
	sendInTime         rule = "1 a renewal leaves before the known deadline"
	receiversClock     rule = "2 a deadline travels in the receiver's clock"
	askPeers           rule = "3 a server asks its peers before it judges"
	askAgainAfterGap   rule = "3 a gap in the ticker makes it ask again"
	judgeLocally       rule = "4 a server answers by its own judgement"
	commitMarks        rule = "4 the leader commits the expiry"
	overruleMarks      rule = "5 a newer lease overrules the mark"
	takeMarksBack      rule = "5 the leader commits the mark's removal"
	waitAfterStart     rule = "6 a server that cannot tell waits"
	highestVersionWins rule = "the highest version wins"
)

func (s *simServer) verdict(w *world, a *simAgent, c *simCheck) Verdict {
	now, record := w.clock(&s.process), s.records[c.index]
	v := s.table.Verdict(now, pb.AgentID(a.name), record)
	switch {
	case w.without == judgeLocally && v.Expiry != nil && record.Expiry == nil:
		return Verdict{Status: record.Status, Deadline: now - ViewGrace}
	case w.without == overruleMarks && record.Expiry != nil:
		return Verdict{Status: pb.Status_CRITICAL, Expiry: record.Expiry}
	}
	return v
}

// audit reads every check from a server, and holds the answers to both promises.
func (w *world) audit(s *simServer) {
	s.table.Announce(w.clock(&s.process))
	for _, a := range w.agents {
		if w.without == nothing || w.without.aboutNodes() {
			w.auditNode(s, a)
		}
		if s.table.catalog.NodeOf(pb.AgentID(a.name)) != nil {
			w.auditNearness(s, a, catalog.NodeKey, s.table.NodeVerdict(w.clock(&s.process), pb.AgentID(a.name)))
		}
		for _, c := range a.checks {
			if !Needed(s.records[c.index]) {
				continue // the agent itself synced it as critical
			}
			v := s.verdict(w, a, c)
			w.auditNearness(s, a, catalog.CheckKey(c.id), s.table.Verdict(w.clock(&s.process), pb.AgentID(a.name), s.records[c.index]))
			protected := w.protected(s, a, c, v)
			s.saidCritical[c.index] = v.Status == pb.Status_CRITICAL
			if protected {
				w.protectedAnswers++
			}
			var broken error
			switch {
			case v.Unknown, w.without.aboutNodes():
			case v.Status == pb.Status_PASSING:
				w.passingAnswers++
				if servedUntil := min(w.now+ViewLife, v.Deadline-s.offset+ViewGrace); !s.mayPass(c, max(w.now, servedUntil)) {
					broken = errStale
				}
			case protected:
				broken = errFalseAlarm
			}
			if broken != nil && w.broken == nil {
				w.broken = fmt.Errorf("%w: at %v %s says %v of %s/%s (TTL %v, deadline %v, record %v)",
					broken, w.now, s.name, v, a.name, c.id, c.ttl, c.deadline, s.records[c.index])
			}
		}
	}
}

// auditNearness holds a verdict to what feeds rely on: it can run out, or be unknown, only if they were told to watch it.
func (w *world) auditNearness(s *simServer, a *simAgent, item catalog.ItemKey, v Verdict) {
	limitsAnswer := !v.Unknown && v.Deadline <= w.clock(&s.process)+ViewLife
	if w.broken != nil || !limitsAnswer && !v.Unknown {
		return
	}
	doubtful := s.table.Doubtful(pb.AgentID(a.name))
	if limitsAnswer && !v.Near || !slices.Contains(doubtful, item) && !slices.Contains(doubtful, catalog.NodeKey) {
		w.broken = fmt.Errorf("at %v %s says %+v of %v of %s, and doubts only %v", w.now, s.name, v, item, a.name, doubtful)
	}
}

// mayPass is promise 1, which has no premise: an answer of passing that is still served at the
// given time rests on a heartbeat whose TTL ran out at most 250 ms before. That heartbeat is no
// older than the newest that a link or the catalog has told this server of, so a shortened TTL binds.
func (s *simServer) mayPass(c *simCheck, at time.Duration) bool {
	newest := max(s.told[c.index], s.records[c.index].LeaseFloor)
	return slices.ContainsFunc(c.terms, func(t term) bool { return t.version >= newest && at <= t.deadline+staleLimit })
}

// protected is the premise of promise 2, under which a server may wait but not say critical.
// Throughout the last two seconds the agent ran, its check was passing, and one of these held:
//
//   - The path from the agent to this server was sound. The server may have stalled or restarted.
//   - One peer ran, and the paths from the agent to it and from it to this server were sound.
//
// Old news is a critical lease from the agent itself, a mark in the catalog, or a judgement that the
// server has given before. A server repeats it without asking, until it has a newer lease in hand.
// So with old news the server must have run for those two seconds too, and with a mark only the first path will do.
// A leader outside the premise may have a copy of a lease that ends too early. Its mark stands until the next version.
//
// With old news or by a peer, an agent whose wall clock went back must also have outranked its earlier runs by then.
func (w *world) protected(s *simServer, a *simAgent, c *simCheck, v Verdict) bool {
	sound := w.sound
	var (
		direct    = sound(a.paths[s.index].until)
		marked    = s.records[c.index].Expiry != nil
		oldNews   = marked || s.saidCritical[c.index] || v.Status == pb.Status_CRITICAL && v.Expiry == nil
		outranked = sound(a.outrankedAt)
	)
	judgedEarly := func(t term) bool {
		return t.version == s.records[c.index].Expiry.Version && w.now < t.deadline+askAfter
	}
	switch {
	case c.status != pb.Status_PASSING || !sound(a.until, c.passingSince), oldNews && (!sound(s.until) || !outranked):
		return false
	case marked && slices.ContainsFunc(c.terms, judgedEarly):
		return false
	case direct || marked:
		return direct
	}
	return outranked && w.heardThroughPeer(s, a)
}

// sound reports whether the last of some troubles ended long enough ago.
func (w *world) sound(until ...time.Duration) bool { return w.now >= slices.Max(until)+recovery }

func (w *world) heardThroughPeer(s *simServer, a *simAgent) bool {
	return slices.ContainsFunc(w.servers, func(peer *simServer) bool {
		return peer != s && w.sound(peer.until, a.paths[peer.index].until, s.paths[peer.index].until)
	})
}

// simulate runs a minute of trouble. Then one agent dies for good, and once all is calm every
// server must know that, have it marked in its catalog, and have no mark on the other agent's checks.
func simulate(seed uint64, without rule, trouble func(*world)) *world {
	w := newWorld(seed, 3+2*int(seed%2), without)
	w.rough = true
	w.run(time.Minute, func() { trouble(w) })
	w.rough = false
	w.run(18*time.Second, noTrouble)
	dead := w.agents[0]
	w.kill(&dead.process, time.Hour)
	w.run(10*time.Second, noTrouble)
	for _, s := range w.servers {
		for _, a := range w.agents {
			w.settledNode(s, a, a == dead)
			for _, c := range a.checks {
				record := s.records[c.index]
				if w.broken == nil && (!Needed(record) || (record.Expiry != nil) != (a == dead) || s.table.Silent(pb.AgentID(a.name)) != (a == dead)) {
					w.broken = fmt.Errorf("%w: %s holds %v for %s; silent: %t", errUnsettled, s.name, record, a.name, s.table.Silent(pb.AgentID(a.name)))
				}
			}
		}
	}
	return w
}

func TestPromisesHoldUnderAnyTrouble(t *testing.T) {
	for seed := range *seeds {
		w := simulate(seed, nothing, (*world).anyTrouble)
		switch {
		case w.broken != nil:
			t.Errorf("seed %d: %v", seed, w.broken)
		case w.passingAnswers < 10_000 || w.protectedAnswers < 10_000:
			t.Errorf("seed %d tested little: %d passing answers, %d under promise 2", seed, w.passingAnswers, w.protectedAnswers)
		case w.protectedInstances < 5000:
			t.Errorf("seed %d tested little: %d probed instances served, %d under promise 2", seed, w.servedInstances, w.protectedInstances)
		}
	}
}

func TestEveryRuleIsNeeded(t *testing.T) {
	for without, want := range map[rule]error{
		sendInTime:         errFalseAlarm,
		receiversClock:     errStale,
		askPeers:           errFalseAlarm,
		askAgainAfterGap:   errFalseAlarm,
		judgeLocally:       errStale,
		overruleMarks:      errFalseAlarm,
		takeMarksBack:      errUnsettled,
		waitAfterStart:     errFalseAlarm,
		highestVersionWins: errStale,
	} {
		t.Run(string(without), func(t *testing.T) {
			trouble := (*world).anyTrouble
			if without == askAgainAfterGap {
				trouble = (*world).hearsayOnly
			}
			requireFailure(t, without, want, trouble)
		})
	}
}

// requireFailure looks for a simulation that fails without a rule, and passes with it.
func requireFailure(t *testing.T, without rule, want error, trouble func(*world)) {
	for seed := range uint64(40) {
		if err := simulate(seed, without, trouble).broken; errors.Is(err, want) {
			t.Logf("seed %d: %v", seed, err)
			if err := simulate(seed, nothing, trouble).broken; err != nil {
				t.Errorf("it fails with the rule too: %v", err)
			}
			return
		}
	}
	t.Errorf("no simulation ended in %q", want)
}

// Neither promise rests on marks. They spare readers the wait of rule 6 for a service that died before a power loss.
func TestMarksAnswerAtOnceAfterPowerLoss(t *testing.T) {
	for without, wantWait := range map[rule]bool{nothing: false, commitMarks: true} {
		w := newWorld(1, 3, without)
		w.run(6*time.Second, noTrouble)
		s, a := w.servers[0], w.agents[0]
		w.kill(&a.process, time.Hour)
		w.run(4*time.Second, noTrouble)
		for _, s := range w.servers {
			w.kill(&s.process, 0)
		}
		w.run(4*time.Second, noTrouble)
		if v := s.verdict(w, a, a.checks[0]); w.broken != nil || v.Unknown != wantWait {
			t.Errorf("without %q: verdict %v, error %v", without, v, w.broken)
		}
	}
}
