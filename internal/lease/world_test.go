package lease

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// world is a cluster in simulated time, which moves in steps of TickEvery.
type world struct {
	rng     *rand.Rand
	without rule
	now     time.Duration // true time, which no node can read
	servers []*simServer
	agents  []*simAgent
	log     []commit
	leader  *simServer // nil without quorum
	// While it is rough, even sound paths repeat messages late, and the first server tends to stall just after asking.
	rough bool

	broken error
	// How often each promise was put to the test, so that a run cannot pass by saying nothing.
	passingAnswers, protectedAnswers    int
	servedInstances, protectedInstances int
}

// commit is the catalog after one Raft entry.
type commit struct {
	state    *catalog.State
	changes  catalog.Changes
	restored bool // it comes as a snapshot
}

// process is a server or an agent as its machine sees it.
type process struct {
	name   string
	offset time.Duration // of its monotonic clock
	until  time.Duration // when its last stall or outage ends
	dead   bool          // it will then start afresh
}

// path is the network between two processes.
type path struct {
	until time.Duration // when its last trouble ends
	flaky bool          // the trouble lets some messages through, late
}

func newWorld(seed uint64, servers int, without rule) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), without: without, log: []commit{{state: catalog.New()}}}
	for i := range servers {
		s := &simServer{process: process{name: fmt.Sprint("server", i), dead: true}, index: i}
		for _, earlier := range w.servers {
			p := &path{}
			s.paths, earlier.paths = append(s.paths, p), append(earlier.paths, p)
		}
		s.paths = append(s.paths, &path{})
		w.servers = append(w.servers, s)
	}
	for i := range 2 {
		w.agents = append(w.agents, newSimAgent(w, i))
	}
	return w
}

func (w *world) clock(p *process) time.Duration { return w.now + p.offset }
func (w *world) running(p *process) bool        { return w.now >= p.until && !p.dead }
func (w *world) chance(p float64) bool          { return w.rng.Float64() < p }

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.rng.Int64N(int64(high-low)))
}

// soon is when a message arrives on a sound path, and late when one does that was held up.
func (w *world) soon() time.Duration { return w.now + w.between(1, 2*TickEvery) }
func (w *world) late() time.Duration { return w.now + w.between(1, 8*time.Second>>w.rng.IntN(6)) }

func (w *world) stall(p *process, d time.Duration) { p.until = max(p.until, w.now+d) }

func (w *world) kill(p *process, d time.Duration) {
	w.stall(p, d)
	p.dead = true
}

// boot reports whether a process starts now, and gives it a new clock if so.
func (w *world) boot(p *process) bool {
	if !p.dead || w.now < p.until {
		return false
	}
	p.dead, p.offset = false, w.between(time.Hour, 24*time.Hour)
	return true
}

// run lets d pass, with trouble called before every step, and stops early at a broken promise.
func (w *world) run(d time.Duration, trouble func()) {
	for end := w.now + d; w.now < end && w.broken == nil; w.now += TickEvery {
		trouble()
		w.elect()
		for _, a := range w.agents {
			a.step(w)
		}
		for _, s := range w.servers {
			s.step(w)
		}
	}
}

func noTrouble() {}

// hearsayOnly leaves the first server to learn every lease from its peers.
func (w *world) hearsayOnly() {
	for _, a := range w.agents {
		a.paths[0].until = w.now + time.Second
	}
}

// anyTrouble starts about one fault a second.
func (w *world) anyTrouble() {
	if !w.chance(0.012) {
		return
	}
	s, a := w.servers[w.rng.IntN(len(w.servers))], w.agents[w.rng.IntN(len(w.agents))]
	brief, long := w.between(0, stall), w.between(0, 15*time.Second)
	d := []time.Duration{brief, long}[w.rng.IntN(2)]
	cut := func(p *path, d time.Duration) { p.until, p.flaky = max(p.until, w.now+d), w.chance(0.5) }
	switch w.rng.IntN(15) {
	case 0, 1:
		w.stall(&s.process, d)
	case 2:
		w.kill(&s.process, d)
	case 3:
		w.stall(&a.process, d/2)
	case 4:
		w.kill(&a.process, d/2)
		if w.chance(0.5) {
			a.wall -= w.between(0, time.Hour)
		}
	case 5:
		for _, s := range w.servers {
			w.kill(&s.process, w.between(0, time.Second))
		}
		if w.chance(0.3) {
			w.kill(&a.process, d)
		}
	case 6, 7:
		cut(a.paths[s.index], long)
	case 8: // the agent reaches only s
		for i, p := range a.paths {
			if i != s.index {
				cut(p, long)
			}
		}
	case 9:
		for _, p := range s.paths {
			cut(p, d)
		}
	case 10:
		cut(s.paths[w.rng.IntN(len(s.paths))], long)
	case 11:
		cut(a.paths[s.index], 0)
		a.hangUp(w, s)
	case 12:
		a.checks[w.rng.IntN(len(a.checks))].quietUntil = w.now + long/2
	case 13:
		a.checks[w.rng.IntN(len(a.checks))].wantedTTL = simTTLs[w.rng.IntN(len(simTTLs))]
	case 14:
		w.revive(a)
	}
}

// elect keeps a leader that reaches a majority, or finds one after a while.
func (w *world) elect() {
	if w.leader != nil && !w.hasQuorum(w.leader) {
		w.leader = nil
	}
	if s := w.servers[w.rng.IntN(len(w.servers))]; w.leader == nil && w.chance(0.05) && w.hasQuorum(s) {
		w.leader = s
	}
}

func (w *world) hasQuorum(s *simServer) bool {
	votes := 0
	for _, peer := range w.servers {
		if w.connected(s, peer) {
			votes++
		}
	}
	return votes > len(w.servers)/2
}

func (w *world) connected(s, peer *simServer) bool {
	return w.running(&s.process) && w.running(&peer.process) && (s == peer || w.now >= s.paths[peer.index].until)
}

func (w *world) catalog() *catalog.State { return w.log[len(w.log)-1].state }

func (w *world) commit(command *pb.Command) {
	txn := w.catalog().Begin()
	if err := txn.Apply(uint64(len(w.log)), command); err != nil {
		w.broken = err
	}
	state, changes := txn.Commit()
	w.log = append(w.log, commit{state: state, changes: changes})
}
