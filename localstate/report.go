package localstate

import (
	"cmp"
	"context"
	"crypto/subtle"
	"time"

	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// Beat records a heartbeat of a TTL check. If it cannot be saved it returns an error, but a
// renewal or a worse status counts all the same: a full disk must neither raise a false alarm nor pin "passing".
func (s *State) Beat(ctx context.Context, caller Caller, id string, status pb.Status, output string) error {
	g, err := s.beat(caller, id, status, output)
	if err != nil {
		return err
	}
	return g.wait(ctx)
}

func (s *State) beat(caller Caller, id string, status pb.Status, output string) (*group, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.draft.checks[id]
	switch {
	case s.closed:
		return nil, ErrClosed
	case !c.isTTL():
		// Clients look for these words to know that they must register again.
		return nil, errkind.Errorf(errkind.ErrNotFound, "check ID %q does not have associated TTL: it is not registered, or is of another type", id)
	}
	ownToken := caller.Unresolved && subtle.ConstantTimeCompare([]byte(caller.Token), []byte(c.Token)) == 1
	if err := s.authorize(caller, c.ServiceId); err != nil && !ownToken {
		s.beatRefused(id, caller.Token, err)
		return nil, err
	}
	s.forgetBeatRefusal(id)
	s.observe(c, status, output)
	return s.pending, nil
}

// probed records the result of a probe. The writer reports a failure to save it.
func (s *State) probed(id string, probe uint64, r checks.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	run, live, c := s.running[id], s.live.checks[id], s.draft.checks[id]
	switch now := time.Now(); {
	case s.closed || run == nil || run.probe != probe || c == nil:
	case !checks.SameTarget(live.Definition, c.Definition):
		// The new target is waiting for the disk, and must not get the old one's result.
	case s.lapsed(live, now):
		// The agent was hung or suspended, so this result may be as old as the last.
		s.publishCheck(now, id, live)
		s.report()
	default:
		s.observe(c, r.Status, r.Output)
	}
}

// observe gives a check of the draft a new result. Only a better status waits for the disk.
func (s *State) observe(c *check, status pb.Status, output string) {
	now := time.Now()
	limit := s.options.OutputLimit
	output = checks.Truncate(output, min(cmp.Or(int(c.Definition.OutputMaxSize), limit), limit))
	r := s.next(s.current(c, now), now, c.Definition, status, output)
	r.observed = true
	renewal := s.numbered(r)
	r = s.numbered(r)

	c = c.with(r)
	s.draft.checks[c.Id] = c
	if _, waiting := s.pending.checks[c.Id]; !waiting {
		s.pending.checks[c.Id] = false
	}
	s.wakeWriter.Wake()

	live := s.live.checks[c.Id]
	if live == nil || live.Definition.Type != c.Definition.Type || live.Definition.Ttl != c.Definition.Ttl {
		return // the result belongs to a definition that is itself waiting for the disk
	}
	was := s.current(live, now)
	if before, rerun := s.reruns.before[c.Id]; rerun {
		was.status = before // the servers were never told of the lapse
	}
	switch {
	case status >= was.status && live.LocalCheck == c.LocalCheck:
		s.publishCheck(now, c.Id, c) // one copy for the draft and for readers
	case status >= was.status:
		s.publishCheck(now, c.Id, live.with(r))
	case live.isTTL() && was.status != pb.Status_CRITICAL:
		// The better status waits, but the service has shown that it is alive.
		renewal.status, renewal.output = was.status, was.output
		s.publishCheck(now, c.Id, live.with(renewal))
	}
	s.report()
}
