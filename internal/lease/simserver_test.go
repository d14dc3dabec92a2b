package lease

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

type simServer struct {
	process
	index   int
	paths   []*path // by peer
	table   *Table
	inbox   []letter
	applied int
	// By simCheck.index: the record in this server's catalog, and the highest version that a link has brought in this run.
	records [4]catalog.StoredCheck
	told    [4]uint64
	ports   [2]uint32         // of each agent's instance in the catalog
	highest map[string]uint64 // the catalog's, by agent

	saidCritical    [4]bool // in its last answer
	droppedInstance [2]bool // likewise, by agent
}

// letter is a message outside any stream. It is lost if the server restarts.
type letter struct {
	arrival time.Duration
	open    func()
}

func (s *simServer) post(arrival time.Duration, run *Table, open func()) {
	if run == s.table {
		s.inbox = append(s.inbox, letter{arrival, open})
	}
}

func (s *simServer) step(w *world) {
	if w.boot(&s.process) {
		s.table, s.inbox, s.told, s.highest = NewTable(w.clock(&s.process), s.name), nil, [4]uint64{}, map[string]uint64{}
		s.saidCritical, s.droppedInstance = [4]bool{}, [2]bool{}
		for index := range s.applied {
			s.apply(w, index+1)
		}
	}
	if !w.running(&s.process) {
		return
	}
	// After a stall, the ticker, the sockets and the readers wake in any order.
	duties := [...]func(*world){s.tick, s.read, s.replicate}
	w.rng.Shuffle(len(duties), func(i, j int) { duties[i], duties[j] = duties[j], duties[i] })
	for _, duty := range duties {
		if w.running(&s.process) {
			duty(w)
		}
	}
	w.audit(s)
	s.table.TakeNews()
}

func (s *simServer) tick(w *world) {
	now := w.clock(&s.process)
	if w.without == askAgainAfterGap && now-s.table.lastTick <= stall {
		s.table.lastTick = now - TickEvery
	}
	question := s.table.Tick(now)
	if w.without == waitAfterStart {
		s.table.settled = true
	}
	if question == nil || w.without == askPeers {
		return
	}
	asker := s.table
	for _, peer := range w.servers {
		if peer != s {
			s.send(w, peer, peer.table, func() {
				answer := peer.table.Answer(w.clock(&peer.process), question)
				w.withoutNodeRule(answer)
				peer.send(w, s, asker, func() { s.table.Learn(w.clock(&s.process), now, answer) })
			})
		}
	}
	if w.rough && s.index == 0 && w.chance(0.03) {
		w.stall(&s.process, w.between(0, 3*hiccup))
	}
}

// send delivers promptly on a sound path, and on any but a cut one may deliver again much later.
func (s *simServer) send(w *world, to *simServer, run *Table, open func()) {
	p := s.paths[to.index]
	if w.now >= p.until {
		to.post(w.soon(), run, open)
	}
	for w.rough && w.chance(0.1) || w.now < p.until && p.flaky && w.chance(0.5) {
		to.post(w.late(), run, open)
	}
}

func (s *simServer) read(w *world) {
	for i := 0; i < len(s.inbox); i++ {
		if l := s.inbox[i]; l.arrival <= w.now {
			s.inbox, i = slices.Delete(s.inbox, i, i+1), i-1
			l.open()
		}
	}
	for _, a := range w.agents {
		l := a.links[s.index]
		if l == nil || l.table != s.table {
			continue
		}
		for ; w.now >= a.paths[s.index].until && len(l.up) > 0 && l.up[0].arrival <= w.now; l.up = l.up[1:] {
			wantsInventory := s.receive(w, a, l.up[0])
			if again := l.up[0]; w.rough && len(again.Node.Items) > 0 && w.chance(0.2) {
				s.post(w.late(), s.table, func() { s.receive(w, a, again) })
			}
			l.known = max(l.known, l.up[0].Node.Version)
			for _, sent := range l.up[0].Leases {
				l.known = max(l.known, sent.Version)
			}
			s.reply(w, a, l, downMessage{answers: true, wantsInventory: wantsInventory})
		}
		// A version from an earlier run can turn up at any time: from a peer, an old link or a mark.
		if max(s.table.Highest(pb.AgentID(a.name)), s.highest[a.name]) > l.known {
			s.reply(w, a, l, downMessage{})
		}
	}
}

func (s *simServer) reply(w *world, a *simAgent, l *simLink, down downMessage) {
	l.known = max(l.known, s.table.Highest(pb.AgentID(a.name)), s.highest[a.name])
	down.arrival, down.clock, down.highest = w.soon(), w.clock(&s.process), l.known
	l.down = append(l.down, down)
}

func (s *simServer) receive(w *world, a *simAgent, message upMessage) (wantsInventory bool) {
	now, up := w.clock(&s.process), message.LinkUp
	for _, sent := range up.Leases {
		told := &s.told[a.check(sent.CheckId).index]
		*told = max(*told, sent.Version)
	}
	switch w.without {
	case receiversClock:
		up = proto.CloneOf(up)
		for _, sent := range up.Leases {
			sent.Deadline += int64(now - message.sent)
		}
	case highestVersionWins:
		up = proto.CloneOf(up)
		up.Leases = slices.DeleteFunc(up.Leases, func(sent *pb.Lease) bool {
			held := s.table.agents[pb.AgentID(a.name)].find(sent.CheckId)
			return held != nil && sent.Status == held.leaseStatus() && time.Duration(sent.Deadline)+hiccup < held.deadline
		})
	}
	return s.receiveNode(w, a, up, message.sent)
}

func (s *simServer) replicate(w *world) {
	if w.leader == nil || !w.connected(s, w.leader) {
		return
	}
	for s.applied < len(w.log)-1 && (w.chance(0.1) || s == w.leader && w.chance(0.7)) {
		s.applied++
		s.apply(w, s.applied)
	}
	if s != w.leader || w.without == commitMarks {
		return
	}
	s.recordFailures(w)
	marks := s.table.ExpiryRecords(w.clock(&s.process), 256)
	if w.without == takeMarksBack {
		marks = slices.DeleteFunc(marks, func(mark *pb.ExpiryRecord) bool { return mark.Expiry == nil })
	}
	for _, mark := range marks {
		mark.Owner.Node = mark.Owner.Holder
	}
	if len(marks) > 0 {
		w.commit(&pb.Command{Change: &pb.Command_Marks{Marks: &pb.ExpiryRecords{Marks: marks}}})
	}
}

func (s *simServer) apply(w *world, index int) {
	now, entry := w.clock(&s.process), w.log[index]
	if entry.restored && w.without == keepOverRestore {
		s.table.catalog = entry.state
	}
	if entry.restored {
		for _, id := range s.table.BeginRestore(entry.state) {
			s.table.RestoreAgent(now, id)
		}
	} else {
		s.table.Apply(now, entry.state, entry.changes)
	}
	for _, a := range w.agents {
		s.ports[a.index] = entry.state.Service(a.name, "web").GetPort()
	}
	for _, change := range entry.changes.Checks {
		s.highest[string(change.Agent)] = entry.state.SyncState(change.Agent).GetHighestVersion()
		for _, a := range w.agents {
			if a.name == string(change.Agent) && change.Check.Type == pb.CheckType_TTL {
				s.records[a.check(change.ID).index] = change.Check
			}
		}
	}
}
