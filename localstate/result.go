package localstate

import (
	"fmt"
	"time"

	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

// probeGrace lets a probe that runs into its timeout report that, before its last result is overdue.
const probeGrace = time.Second

// result is the last thing known of a check. Its times carry the monotonic clock.
type result struct {
	sequence uint64 // the higher of two results is the newer
	status   pb.Status
	output   string
	at       time.Time
	// deadline is when the result stops being good, as it is stored and shown. Zero means never.
	deadline time.Time
	// ends is what decides that: it is on the Clock, which also runs while the machine is suspended. Zero means never.
	ends          time.Duration
	criticalSince time.Time
	observed      bool // from a heartbeat or a probe, not a registration
	expired       bool
}

// goodFor is how long a result of a check holds without another. It is negative for ever.
func goodFor(def *pb.CheckDefinition) time.Duration {
	switch def.GetType() {
	case pb.CheckType_TTL:
		return time.Duration(def.Ttl)
	case pb.CheckType_MAINTENANCE:
		return -1
	case pb.CheckType_ALIAS:
		return 0
	default:
		return checks.Interval(def) + checks.Timeout(def)
	}
}

// next returns the result that follows r, which must be current.
func (s *State) next(r result, now time.Time, def *pb.CheckDefinition, status pb.Status, output string) result {
	next := result{status: status, output: output, at: now}
	if d := goodFor(def); d >= 0 {
		next.deadline, next.ends = now.Add(d), s.ending(now, def, d)
	}
	if status == pb.Status_CRITICAL {
		next.criticalSince = now
		if r.status == pb.Status_CRITICAL {
			next.criticalSince = r.criticalSince
		}
	}
	return next
}

// ending is when a result runs out that has so much time left.
func (s *State) ending(now time.Time, def *pb.CheckDefinition, left time.Duration) time.Duration {
	switch def.GetType() {
	case pb.CheckType_TTL:
		return s.options.Clock.At(now) + left
	case pb.CheckType_ALIAS:
		return 0 // it reports only changes
	default:
		return s.options.Clock.At(now) + left + probeGrace
	}
}

// current is the check's result as of now. No timer has to fire for one to run out.
func (s *State) current(c *check, now time.Time) result {
	switch r := c.result; {
	case !s.lapsed(c, now):
		return r
	case c.isTTL():
		return r.lapse(r.deadline, s.expiryOutput(c.Id, r))
	default:
		return r.lapse(now, fmt.Sprintf("The last result, from %s, is too old to trust; the check is being run again", lease.Timestamp(r.at)))
	}
}

// lapsed reports whether a result has run out, and does not say so yet.
func (s *State) lapsed(c *check, now time.Time) bool {
	return c != nil && c.result.status != pb.Status_CRITICAL && c.result.ends != 0 && s.options.Clock.At(now) >= c.result.ends
}

func (r result) lapse(when time.Time, output string) result {
	r.status, r.output, r.criticalSince, r.expired = pb.Status_CRITICAL, output, when, true
	return r
}

func (s *State) expiryOutput(id string, r result) string {
	last := "no heartbeat since it was registered at"
	if r.observed {
		last = "last heartbeat at"
	}
	output := fmt.Sprintf("TTL expired: %s %s; expired by its agent on %s", last, lease.Timestamp(r.at), s.options.NodeName)
	if r.output != "" {
		output += ". Last output: " + r.output
	}
	return checks.Truncate(s.withBeatRefusal(id, output), s.ownOutputLimit())
}

// ownOutputLimit leaves room for what the agent itself has to say.
func (s *State) ownOutputLimit() int { return max(s.options.OutputLimit, 512) }

func (r result) proto() *pb.LocalResult {
	nanos := func(t time.Time) int64 {
		if t.IsZero() {
			return 0
		}
		return t.UnixNano()
	}
	return &pb.LocalResult{
		Status: r.status, Output: r.output, Time: nanos(r.at), Deadline: nanos(r.deadline),
		CriticalSince: nanos(r.criticalSince), Observed: r.observed,
	}
}

// restore carries a stored result over to this run's monotonic clock. Only here does the wall clock decide anything.
func (s *State) restore(now time.Time, def *pb.CheckDefinition, saved *pb.LocalResult) result {
	moment := func(nanos int64) time.Time {
		if nanos == 0 {
			return time.Time{}
		}
		return now.Add(time.Duration(nanos - now.UnixNano()))
	}
	r := result{
		status: saved.Status, output: saved.Output, at: moment(saved.Time), deadline: moment(saved.Deadline),
		criticalSince: moment(saved.CriticalSince), observed: saved.Observed,
	}
	switch {
	case r.status == pb.Status_CRITICAL:
		if r.criticalSince.After(now) {
			r.criticalSince = now
		}
	case r.at.After(now):
		return r.lapse(now, fmt.Sprintf("The last result is dated %s, in the future: the clock went back, so its age is unknown", lease.Timestamp(r.at)))
	case now.Before(r.deadline):
		r.ends = s.ending(now, def, r.deadline.Sub(now))
	default:
		r.ends = s.options.Clock.At(now)
	}
	return r
}
