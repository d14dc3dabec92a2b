package lease

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// An agent gives a link up when a message has had no answer for simPatience, and dials again within simRedial.
	simPatience = 1500 * time.Millisecond
	simRedial   = 750 * time.Millisecond
)

var simTTLs = []time.Duration{400 * time.Millisecond, time.Second, 2 * time.Second, 8 * time.Second}

type simAgent struct {
	process
	index      int
	instance   simInstance
	batch      uint64        // the last that it made
	comparedAt time.Duration // when it has found what a restore changed
	wall       time.Duration // the wall clock at the world's start
	issuer     *Issuer
	checks     []*simCheck
	paths      []*path // by server, like links and dialAt
	links      []*simLink
	dialAt     []time.Duration

	highestSent, earlierRuns uint64        // the highest version sent in any run, and in those before this one
	outrankedAt              time.Duration // the last time that its versions were not above earlierRuns
}

// simCheck is a TTL check with the service that beats it. Its times are true ones.
type simCheck struct {
	id                   string
	index                int // among all of the world's checks
	ttl, wantedTTL       time.Duration
	status               pb.Status
	deadline             time.Duration
	passingSince         time.Duration
	nextBeat, quietUntil time.Duration
	floor                uint64
	dirty                bool
	terms                []term
}

// term is a passing lease that left its agent.
type term struct {
	version  uint64
	deadline time.Duration
}

// simLink is a TCP stream.
type simLink struct {
	table      *Table  // tells the server's runs apart
	outbox     *Outbox // nil until the server's first message
	up         []upMessage
	down       []downMessage
	unanswered []time.Duration // when each message left
	lastSent   time.Duration
	known      uint64 // the highest version that went either way
}

type upMessage struct {
	arrival time.Duration
	sent    time.Duration // on the server's clock
	*pb.LinkUp
}

type downMessage struct {
	arrival, clock          time.Duration
	highest                 uint64
	answers, wantsInventory bool
}

func newSimAgent(w *world, index int) *simAgent {
	n := len(w.servers)
	a := &simAgent{
		process: process{name: fmt.Sprint("agent", index), dead: true}, index: index, instance: simInstance{port: 1, nodeTTL: simNodeTTLs[index]}, wall: 1000 * time.Hour,
		links: make([]*simLink, n), dialAt: make([]time.Duration, n),
	}
	for range n {
		a.paths = append(a.paths, &path{})
	}
	for i := range 2 {
		ttl := simTTLs[2*i+index]
		a.checks = append(a.checks, &simCheck{
			id: fmt.Sprint("check", i), index: 2*index + i, ttl: ttl, wantedTTL: ttl, status: pb.Status_CRITICAL, dirty: true,
		})
	}
	return a
}

func (a *simAgent) step(w *world) {
	if w.boot(&a.process) {
		if w.chance(0.2) {
			a.instance.nodeTTL = simNodeTTLs[w.rng.IntN(len(simNodeTTLs))]
		}
		a.issuer, a.earlierRuns = NewIssuer(uint64(a.wall+w.now), a.instance.nodeTTL), a.highestSent
		a.bootNode(w)
		for _, s := range w.servers {
			a.hangUp(w, s)
		}
		for _, c := range a.checks {
			if w.chance(0.3) {
				c.wantedTTL = simTTLs[w.rng.IntN(len(simTTLs))]
			}
			if w.now >= c.deadline {
				c.status, c.dirty = pb.Status_CRITICAL, true
			}
			c.floor = a.renew(w, c, c.status)
		}
	}
	if !w.running(&a.process) {
		return
	}
	if a.issuer.version <= a.earlierRuns {
		a.outrankedAt = w.now
	}
	for _, c := range a.checks {
		a.tend(w, c)
	}
	a.tendNode(w)
	for _, s := range w.servers {
		a.talk(w, s)
	}
	a.noteHealth(w)
	a.sync(w)
}

func (a *simAgent) tend(w *world, c *simCheck) {
	if c.status == pb.Status_PASSING && w.now >= c.deadline {
		a.renew(w, c, pb.Status_CRITICAL)
	}
	if c.wantedTTL != c.ttl {
		c.ttl, c.nextBeat, c.deadline = c.wantedTTL, w.now+c.wantedTTL/2, min(c.deadline, w.now+c.wantedTTL)
		c.floor, c.dirty = a.renew(w, c, c.status), true
	}
	if w.now >= max(c.nextBeat, c.quietUntil) {
		// Some beats come at the last moment.
		c.deadline, c.nextBeat = w.now+c.ttl, w.now+min(w.between(0, c.ttl*5/4), c.ttl-2*TickEvery)
		a.renew(w, c, pb.Status_PASSING)
	}
}

func (a *simAgent) renew(w *world, c *simCheck, status pb.Status) uint64 {
	deadline := c.deadline
	if status == pb.Status_CRITICAL {
		deadline = w.now + c.ttl
	}
	version := a.issuer.Renew(w.clock(&a.process), Renewal{Check: c.id, Status: status, Deadline: deadline + a.offset, TTL: c.ttl})
	if status != c.status {
		c.status, c.floor, c.dirty, c.passingSince = status, version, true, w.now
	}
	return version
}

func (a *simAgent) talk(w *world, s *simServer) {
	l, now, open := a.links[s.index], w.clock(&a.process), w.now >= a.paths[s.index].until
	switch {
	case l == nil:
		if open && w.now >= a.dialAt[s.index] && w.running(&s.process) {
			l = &simLink{table: s.table, unanswered: []time.Duration{w.now}}
			a.links[s.index] = l
			s.reply(w, a, l, downMessage{answers: true})
		}
		return
	case open && (s.dead || l.table != s.table), len(l.unanswered) > 0 && w.now-l.unanswered[0] > simPatience:
		a.hangUp(w, s)
		return
	}
	for ; open && len(l.down) > 0 && l.down[0].arrival <= w.now; l.down = l.down[1:] {
		if l.down[0].answers {
			l.unanswered = l.unanswered[1:]
		}
		if l.outbox == nil {
			if w.chance(0.7) {
				a.issuer.node.recent = nil // as on a node where much else has changed since
			}
			l.outbox = a.issuer.Open(now, l.down[0].clock, func() {})
		}
		a.issuer.Observe(now, l.outbox, l.down[0].clock)
		a.issuer.Outrank(now, l.down[0].highest)
		if l.down[0].wantsInventory {
			l.outbox.SendInventory(now)
		}
	}
	if l.outbox == nil || now < l.outbox.Due() || w.without == sendInTime && w.now < l.lastSent+KeepAlive ||
		w.without == speakThrice && w.now < l.lastSent+pacing.AllowanceFor(pacing.ManyAgents).Extend(KeepAlive) {
		return
	}
	up := l.outbox.Take(now)
	l.up, l.unanswered, l.lastSent = append(l.up, upMessage{w.soon(), time.Duration(up.SentAt), up}), append(l.unanswered, w.now), w.now
	a.highestSent = max(a.highestSent, up.Node.Version)
	if up.Node.Deadline != 0 {
		a.instance.leaseEnd = max(a.instance.leaseEnd, w.now+a.instance.nodeTTL)
	}
	for _, sent := range up.Leases {
		a.highestSent = max(a.highestSent, sent.Version)
		if c := a.check(sent.CheckId); sent.Status == pb.Status_PASSING {
			c.terms = slices.DeleteFunc(c.terms, func(t term) bool { return t.version == sent.Version || t.deadline+time.Second < w.now })
			c.terms = append(c.terms, term{sent.Version, c.deadline})
		}
	}
}

func (a *simAgent) check(id string) *simCheck {
	return a.checks[slices.IndexFunc(a.checks, func(c *simCheck) bool { return c.id == id })]
}

// hangUp breaks a link. Of the messages left in it the first few arrive late, in order, and perhaps again.
func (a *simAgent) hangUp(w *world, s *simServer) {
	if l := a.links[s.index]; l != nil {
		var arrival time.Duration
		for _, message := range l.up[:w.rng.IntN(len(l.up)+1)] {
			arrival = max(arrival, w.late())
			deliver := func() { s.receive(w, a, message) }
			if s.post(arrival, l.table, deliver); w.chance(0.5) {
				s.post(max(arrival, w.late()), l.table, deliver)
			}
		}
	}
	a.links[s.index], a.dialAt[s.index] = nil, w.now+w.between(0, simRedial)
}

// sync commits the statuses that changed, when a leader can be reached.
func (a *simAgent) sync(w *world) {
	if w.leader == nil || !w.chance(0.2) || w.now < max(a.instance.overdueUntil, a.comparedAt) ||
		!slices.ContainsFunc(w.servers, func(s *simServer) bool { return w.now >= a.paths[s.index].until && w.connected(s, w.leader) }) {
		return
	}
	edits := append([]*pb.Edit{{Edit: &pb.Edit_Node{Node: &pb.Node{Name: a.name}}}}, a.instanceEdits(w)...)
	for _, c := range a.checks {
		if c.dirty {
			edits = append(edits, &pb.Edit{Edit: &pb.Edit_Check{Check: &pb.Check{Id: c.id, Type: pb.CheckType_TTL, Status: c.status, LeaseFloor: c.floor}}})
			c.dirty = false
		}
	}
	session := w.catalog().SyncState(pb.AgentID(a.name))
	if len(edits) == 1 && session.GetFailedAt() == 0 {
		return
	}
	a.batch++
	a.issuer.Batched(a.batch)
	w.commit(&pb.Command{Change: &pb.Command_Sync{Sync: &pb.SyncCommand{
		Node: a.name, Holder: a.name, Batch: a.batch, After: session.GetLastBatch(), Edits: edits, Recover: true,
	}}})
}
