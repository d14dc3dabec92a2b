package localstate

import (
	"fmt"
	"time"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/server/lease"
)

// result is the last thing known of a check. Its times carry the monotonic clock.
type result struct {
	sequence uint64 // the higher of two results is the newer
	status   pb.Status
	output   string
	at       time.Time
	// deadline ends a TTL check's status. A probe's matters only across a restart. Zero means never.
	deadline      time.Time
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
func (r result) next(now time.Time, def *pb.CheckDefinition, status pb.Status, output string) result {
	next := result{status: status, output: output, at: now}
	if d := goodFor(def); d >= 0 {
		next.deadline = now.Add(d)
	}
	if status == pb.Status_CRITICAL {
		next.criticalSince = now
		if r.status == pb.Status_CRITICAL {
			next.criticalSince = r.criticalSince
		}
	}
	return next
}

// current is the check's result as of now. No timer has to fire for a TTL to run out.
func (s *State) current(c *check, now time.Time) result {
	r := c.result
	if c.lapsed(now) {
		return r.lapse(r.deadline, s.expiryOutput(r))
	}
	return r
}

// lapsed reports whether a TTL has run out, and the result does not say so yet.
func (c *check) lapsed(now time.Time) bool {
	return c.isTTL() && c.result.status != pb.Status_CRITICAL && !now.Before(c.result.deadline)
}

func (r result) lapse(when time.Time, output string) result {
	r.status, r.output, r.criticalSince, r.expired = pb.Status_CRITICAL, output, when, true
	return r
}

func (s *State) expiryOutput(r result) string {
	last := "no heartbeat since it was registered at"
	if r.observed {
		last = "last heartbeat at"
	}
	output := fmt.Sprintf("TTL expired: %s %s; expired by its agent on %s", last, lease.Timestamp(r.at), s.options.NodeName)
	if r.output != "" {
		output += ". Last output: " + r.output
	}
	return checks.Truncate(output, max(s.options.OutputLimit, 512))
}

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
	case def.Type != pb.CheckType_TTL && !now.Before(r.deadline):
		return r.lapse(now, fmt.Sprintf("The last result, from %s, is too old to trust after a restart; the check runs again shortly", lease.Timestamp(r.at)))
	}
	return r
}
