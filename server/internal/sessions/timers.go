// Package sessions keeps the time for sessions and lock delays. A health lease errs early, and these err late:
// a holder relies on its lock for as long as it was promised.
//
// A renewal costs no Raft entry. The leader answers it once a majority has heard it, and a new leader ends no
// session until a majority has told it their deadlines. The two majorities share a server.
package sessions

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const never = time.Duration(math.MaxInt64)

var (
	errOlderTerm = errors.New("this server knows of a later term")
	errNewerTerm = errors.New("this server has yet to hear of that term")
)

// Raft is what the timers need of a consensus.Node.
type Raft interface {
	CurrentTerm() uint64
	Voters() []string
}

// Timers are one server's deadlines, whether or not it leads. They are safe for concurrent use.
type Timers struct {
	clock clock.Clock

	mu       sync.Mutex
	sessions map[string]*timer // those with a TTL
	earliest time.Duration     // no session's deadline is before it
	delays   map[string]delayTimer
	// A majority of other voters than today's may have heard a renewal until votersSince.
	voters      []string
	votersSince time.Duration
}

type timer struct{ life, deadline time.Duration }

type delayTimer struct {
	record *pb.LockDelay
	until  time.Duration
}

// NewTimers starts with an empty catalog.
func NewTimers(clock clock.Clock) *Timers {
	return &Timers{clock: clock, sessions: map[string]*timer{}, delays: map[string]delayTimer{}, earliest: never}
}

// Apply starts and drops timers as the catalog has. Whatever this server learns of late, as after a restart, starts afresh.
func (t *Timers) Apply(state *catalog.State, changes catalog.Changes) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range changes.Sessions {
		delete(t.sessions, id)
		t.start(state.Session(id))
	}
	for _, key := range changes.LockDelays {
		delete(t.delays, key)
		t.startDelay(state.LockDelay(key))
	}
}

// Restore is Apply for a catalog that may differ anywhere from the last.
func (t *Timers) Restore(state *catalog.State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.sessions)
	clear(t.delays)
	for session := range state.Sessions("") {
		t.start(session)
	}
	for delay := range state.LockDelays() {
		t.startDelay(delay)
	}
}

// start gives a session twice its TTL, as Consul does: clients such as Patroni ask for half of what they rely on.
func (t *Timers) start(session *pb.Session) {
	if life := 2 * time.Duration(session.GetTtl()); life > 0 {
		t.sessions[session.Id] = &timer{life, t.clock.Now() + life}
		t.earliest = min(t.earliest, t.clock.Now()+life)
	}
}

func (t *Timers) startDelay(delay *pb.LockDelay) {
	if delay != nil {
		t.delays[delay.Key] = delayTimer{delay, t.clock.Now() + time.Duration(delay.Delay)}
	}
}

// PassedDelay gives the index of a key's lock delay if that has passed, and otherwise 0.
func (t *Timers) PassedDelay(key string) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delay := t.delays[key]; delay.until <= t.clock.Now() {
		return delay.record.GetIndex()
	}
	return 0
}

// Hear renews sessions on the word of a leader.
func (t *Timers) Hear(raft Raft, renewals *pb.Renewals) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Under the lock, so that a later term's Report either has this renewal or has ruled it out.
	if raft.CurrentTerm() > renewals.Term {
		return errOlderTerm
	}
	for _, id := range renewals.Sessions {
		if timer := t.sessions[id]; timer != nil {
			timer.deadline = max(timer.deadline, t.clock.Now()+timer.life)
		}
	}
	return nil
}

// Report tells the leader of a term how long each session has left. No earlier leader is heard afterwards.
func (t *Timers) Report(raft Raft, term uint64) (*pb.Deadlines, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if raft.CurrentTerm() < term {
		return nil, errNewerTerm
	}
	t.noteVoters(raft.Voters())
	now, report := t.clock.Now(), &pb.Deadlines{Left: make(map[string]int64, len(t.sessions))}
	for id, timer := range t.sessions {
		report.Left[id] = int64(max(timer.deadline, t.votersSince+timer.life) - now)
	}
	return report, nil
}

// FollowVoters notes when the voters change, until ctx ends.
func (t *Timers) FollowVoters(ctx context.Context, raft Raft) {
	for wake.Wait(ctx, nil, 250*time.Millisecond) {
		t.mu.Lock()
		t.noteVoters(raft.Voters())
		t.mu.Unlock()
	}
}

func (t *Timers) noteVoters(voters []string) {
	if !slices.Equal(voters, t.voters) {
		t.voters, t.votersSince = voters, t.clock.Now()
	}
}

// learn takes a Report. Its server may have heard a renewal for a session that it had yet to apply.
func (t *Timers) learn(report *pb.Deadlines) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Now()
	for id, timer := range t.sessions {
		left, known := report.Left[id]
		if !known {
			left = int64(timer.life)
		}
		timer.deadline = max(timer.deadline, now+min(time.Duration(left), timer.life))
	}
}

// overdue lists the sessions whose deadline has passed.
func (t *Timers) overdue() (ids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Now()
	if now < t.earliest {
		return nil
	}
	t.earliest = never
	for id, timer := range t.sessions {
		t.earliest = min(t.earliest, timer.deadline)
		if timer.deadline <= now {
			ids = append(ids, id)
		}
	}
	return ids
}

func (t *Timers) passedDelays(limit int) (passed []*pb.LockDelay) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Now()
	for _, delay := range t.delays {
		if delay.until <= now && len(passed) < limit {
			passed = append(passed, delay.record)
		}
	}
	return passed
}
