package lease

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

var (
	errPastNodeTTL    = errors.New("promise 7: served past node_ttl")
	errBadNewsLate    = errors.New("promise 7: bad news took over 250 ms")
	errNodeFalseAlarm = errors.New("promise 2: a living instance was not served")
)

const (
	speakThrice      rule = "node: an agent speaks three times in its node_ttl"
	nodeClock        rule = "node: the deadline travels in the receiver's clock"
	carryInventory   rule = "node: the lease carries the inventory"
	digestMustMatch  rule = "node: the lease counts only where the digest matches"
	newestInventory  rule = "node: an older message changes nothing"
	askPeersForNodes rule = "node: peers pass the lease on"
	passInventoryOn  rule = "node: peers pass the inventory on"
	keepOverRestore  rule = "node: the inventory outlasts a restore"
	holdBack         rule = "node: a restarted agent holds its lease back for overdue probes"
	waitWhenUnknown  rule = "node: a server that cannot tell waits"
	overruleFailure  rule = "node: a live lease overrules the recorded failure"
)

var simNodeTTLs = []time.Duration{MinNodeTTL, DefaultNodeTTL}

// simInstance is a probed service as its agent has it. Its times are true ones.
type simInstance struct {
	port                 uint32 // 0 while it is deregistered
	failing, maintenance bool
	// refused says that its token is gone, so the catalog takes no good news of it.
	refused      bool
	overdueUntil time.Duration // when the probe of a restarted agent answers

	nodeTTL, leaseEnd time.Duration
	healthySince      time.Duration
	// By port: when it was last known to be healthy there, and the end of the last lease that had left by then.
	lastHealthy, goodUntil [3]time.Duration
}

func (i *simInstance) healthy(now time.Duration) bool {
	return i.port != 0 && !i.failing && !i.maintenance && now >= i.overdueUntil
}

func (i *simInstance) service() *pb.Service {
	if i.port == 0 {
		return nil
	}
	return &pb.Service{Id: "web", Name: "web", Port: i.port}
}

// checks gives them by ID, with nil for one that it lacks.
func (i *simInstance) checks() map[string]*pb.Check {
	checks := map[string]*pb.Check{"probe": nil, "maintenance": nil}
	if i.port != 0 {
		checks["probe"] = &pb.Check{Id: "probe", ServiceId: "web", Type: pb.CheckType_HTTP, Status: pb.Status_PASSING}
		if i.failing {
			checks["probe"].Status = pb.Status_CRITICAL
		}
		if i.maintenance {
			checks["maintenance"] = &pb.Check{Id: "maintenance", ServiceId: "web", Type: pb.CheckType_MAINTENANCE, Status: pb.Status_CRITICAL}
		}
	}
	return checks
}

// change makes one of the changes that an instance can have. Most lead back to health.
func (i *simInstance) change(w *world) {
	switch kind := w.rng.IntN(10); {
	case i.port == 0 || i.failing || i.maintenance:
		i.port, i.failing, i.maintenance = max(i.port, 1), false, false
	case kind < 3:
		i.port, i.refused = 3-i.port, w.chance(0.3)
	case kind < 5:
		i.port = 0
	default:
		i.failing = w.chance(0.6)
		i.maintenance = !i.failing
	}
	i.healthySince = w.now
}

func (a *simAgent) bootNode(w *world) {
	i := &a.instance
	if w.now-i.lastHealthy[i.port] > 2*time.Second {
		i.overdueUntil = w.now + w.between(0, time.Second)
	}
	i.healthySince, a.batch = w.now, w.rng.Uint64()>>1
	a.issuer.Batched(a.batch)
}

// tendNode reports the whole inventory, and vouches for it.
func (a *simAgent) tendNode(w *world) {
	i, now := &a.instance, w.clock(&a.process)
	if i.overdueUntil > w.now-TickEvery && i.overdueUntil <= w.now && w.rough && w.chance(0.5) {
		i.failing = true // it died while its agent was down
	}
	if w.rough && w.chance(0.002) || !i.healthy(w.now) && w.now >= i.overdueUntil && w.chance(0.005) {
		i.change(w)
	}
	items := map[catalog.ItemKey]catalog.Summary{
		catalog.NodeKey:           catalog.SummarizeNode(&pb.Node{}),
		catalog.ServiceKey("web"): catalog.SummarizeService(i.service()),
	}
	for id, check := range i.checks() {
		items[catalog.CheckKey(id)] = catalog.SummarizeCheck(check)
	}
	for _, c := range a.checks {
		items[catalog.CheckKey(c.id)] = catalog.Summary{Status: c.status}
	}
	a.issuer.Report(now, items)
	if w.now >= i.overdueUntil || w.without == holdBack {
		a.issuer.Vouch(now, now+time.Second)
	}
}

// noteHealth follows the agent's messages of a step.
func (a *simAgent) noteHealth(w *world) {
	if i := &a.instance; i.healthy(w.now) {
		i.lastHealthy[i.port], i.goodUntil[i.port] = w.now, i.leaseEnd
	}
}

// instanceEdits bring the catalog up to date with the instance, as far as its token permits.
func (a *simAgent) instanceEdits(w *world) (edits []*pb.Edit) {
	i, state := &a.instance, w.catalog()
	held := state.Service(a.name, "web")
	switch {
	case i.port == 0 && held != nil:
		return []*pb.Edit{{Edit: &pb.Edit_RemoveService{RemoveService: "web"}}}
	case i.port == 0, i.refused && w.rough:
		return nil
	case held.GetPort() != i.port:
		edits = append(edits, &pb.Edit{Edit: &pb.Edit_Service{Service: i.service()}})
	}
	for _, id := range []string{"probe", "maintenance"} {
		switch check := i.checks()[id]; {
		case check.GetStatus() == state.Check(a.name, id).GetStatus():
		case check == nil:
			edits = append(edits, &pb.Edit{Edit: &pb.Edit_RemoveCheck{RemoveCheck: id}})
		default:
			edits = append(edits, &pb.Edit{Edit: &pb.Edit_Check{Check: check}})
		}
	}
	return edits
}

// revive has the catalog list an agent's instance as passing, by a direct write or as an old backup would.
func (w *world) revive(a *simAgent) {
	if w.leader == nil || w.catalog().NodeOf(pb.AgentID(a.name)) == nil {
		return
	}
	old := simInstance{port: 1 + w.rng.Uint32N(2)}
	w.commit(&pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{
		Node: &pb.Node{Name: a.name}, SkipNodeUpdate: true, Service: old.service(), Checks: []*pb.Check{old.checks()["probe"]},
	}}})
	w.log[len(w.log)-1].restored = w.chance(0.5)
	a.comparedAt = w.now + w.between(0, time.Second)
	a.instance.healthySince = a.comparedAt
}

func (s *simServer) recordFailures(w *world) {
	departures := &pb.NodeStatusChanges{Time: int64(w.now) + 1}
	for _, name := range slices.Sorted(slices.Values(s.table.Failures())) {
		departures.Failed = append(departures.Failed, &pb.Owner{Node: string(name), Holder: string(name)})
	}
	if len(departures.Failed) > 0 {
		w.commit(&pb.Command{Change: &pb.Command_Departures{Departures: departures}})
	}
}

// receiveNode is Table.Receive without the rule of the run, if that is about nodes.
func (s *simServer) receiveNode(w *world, a *simAgent, up *pb.LinkUp, sent time.Duration) (wantsInventory bool) {
	now := w.clock(&s.process)
	up = proto.CloneOf(up)
	switch {
	case w.without == nodeClock && up.Node.Deadline != 0:
		up.Node.Deadline += int64(now - sent)
	case w.without == carryInventory:
		h := s.table.agent(pb.AgentID(a.name))
		s.table.dropInventory(h)
		up.Node.Items, up.Node.Digest = nil, s.table.inventoryOf(h).digest
	case w.without == newestInventory:
		up.Node.Version = max(up.Node.Version, s.table.agent(pb.AgentID(a.name)).node.inventoryVersion)
	}
	wantsInventory = s.table.Receive(now, pb.AgentID(a.name), up)
	if wantsInventory && w.without == digestMustMatch {
		up.Node.Digest = s.table.inventoryOf(s.table.agent(pb.AgentID(a.name))).digest
		return s.table.Receive(now, pb.AgentID(a.name), up)
	}
	return wantsInventory
}

// withoutNodeRule takes the rule of the run out of a peer's answer.
func (w *world) withoutNodeRule(answer *pb.LeaseAnswer) {
	for _, report := range answer.Reports {
		switch {
		case w.without == askPeersForNodes:
			report.Node = nil
		case w.without == passInventoryOn && report.Node != nil:
			report.Node.Version = 0
		}
	}
}

// auditNode reads an agent's instance from a server, and holds the answer to promises 7 and 2.
func (w *world) auditNode(s *simServer, a *simAgent) {
	state, i := w.log[s.applied].state, &a.instance
	service, recorded := stored(state, a.name, "web"), state.SyncState(pb.AgentID(a.name)).GetFailedAt() != 0
	if service.ID == "" || state.StoredCheck(a.name, "probe").Status != pb.Status_PASSING || state.StoredCheck(a.name, "maintenance").ID != "" {
		return // the catalog itself does not serve it
	}
	v := s.table.NodeVerdict(w.clock(&s.process), pb.AgentID(a.name))
	switch {
	case w.without == overruleFailure && recorded:
		v = Verdict{Status: pb.Status_CRITICAL}
	case w.without == waitWhenUnknown && v.Unknown:
		v = Verdict{Status: pb.Status_PASSING, Deadline: w.clock(&s.process)}
	}
	served := v.Status == pb.Status_PASSING && len(s.table.Failing(pb.AgentID(a.name), "web")) == 0 && s.table.Withdrawal(state.NodeOf(pb.AgentID(a.name)), service) == NotWithdrawn
	oldNews := recorded || s.droppedInstance[a.index]
	s.droppedInstance[a.index] = !served && (!v.Unknown || s.droppedInstance[a.index])

	var broken error
	port := s.ports[a.index]
	switch protected := port == i.port && w.protectsNode(s, a, oldNews); {
	case v.Unknown:
	case served:
		w.servedInstances++
		servedUntil := min(w.now+ViewLife, v.Deadline-s.offset+ViewGrace)
		if servedUntil > i.goodUntil[port]+staleLimit {
			broken = errPastNodeTTL
		} else if w.sound(a.until, a.outrankedAt, s.until, a.paths[s.index].until) && w.now > i.lastHealthy[port]+staleLimit {
			broken = errBadNewsLate
		}
		if protected {
			w.protectedInstances++
		}
	case protected:
		broken = errNodeFalseAlarm
	}
	if broken != nil && w.broken == nil {
		w.broken = fmt.Errorf("%w: at %v %s says %v of %s's instance on port %d (served: %t, failure recorded: %t); the agent has %+v",
			broken, w.now, s.name, v, a.name, port, served, recorded, *i)
	}
}

// protectsNode is promise 2's premise for a whole node: see protected.
func (w *world) protectsNode(s *simServer, a *simAgent, oldNews bool) bool {
	i := &a.instance
	if !i.healthy(w.now) || !w.sound(a.until, a.outrankedAt, i.healthySince, i.overdueUntil) {
		return false
	}
	// A server that comes back from a stall may first read, or still hold, the bad news from before it.
	if (oldNews || s.until > i.healthySince) && !w.sound(s.until) {
		return false
	}
	return w.sound(a.paths[s.index].until) || w.heardThroughPeer(s, a)
}

// settledNode requires that a dead agent's failure is recorded, and that a living one costs no memory for its items.
func (w *world) settledNode(s *simServer, a *simAgent, dead bool) {
	if w.broken != nil {
		return
	}
	recorded, inv := w.log[s.applied].state.SyncState(pb.AgentID(a.name)).GetFailedAt() != 0, s.table.agents[pb.AgentID(a.name)].node.inventory
	if recorded != dead || !dead && (inv == nil || len(inv.items) > 0) {
		w.broken = fmt.Errorf("%w: %s has %s as failed: %t, with the inventory %+v", errUnsettled, s.name, a.name, recorded, inv)
	}
}

func (r rule) aboutNodes() bool { return strings.HasPrefix(string(r), "node:") }

func TestEveryNodeRuleIsNeeded(t *testing.T) {
	for without, want := range map[rule]error{
		speakThrice:      errNodeFalseAlarm,
		nodeClock:        errPastNodeTTL,
		carryInventory:   errBadNewsLate,
		digestMustMatch:  errPastNodeTTL,
		newestInventory:  errNodeFalseAlarm,
		askPeersForNodes: errNodeFalseAlarm,
		passInventoryOn:  errPastNodeTTL,
		keepOverRestore:  errPastNodeTTL,
		holdBack:         errPastNodeTTL,
		waitWhenUnknown:  errPastNodeTTL,
		overruleFailure:  errNodeFalseAlarm,
	} {
		t.Run(string(without), func(t *testing.T) { requireFailure(t, without, want, (*world).anyTrouble) })
	}
}
