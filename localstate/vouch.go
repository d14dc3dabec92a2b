package localstate

import (
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// The timers run at least every vouchEvery, and each time let the node's lease be renewed for vouchFor. An
	// agent that was hung or suspended thus looks for overdue results before it vouches for any.
	vouchEvery, vouchFor = time.Second, 2 * time.Second
	// rerunPatience is how long the lease and the sync wait for overdue probes, so that a living service raises no alarm.
	rerunPatience = time.Second
)

// reruns are the probes whose result is overdue, and which are being run again at once.
type reruns struct {
	// before holds the status that each had. The servers go on being told that one.
	before map[string]pb.Status
	until  time.Duration // on the Clock
}

func (s *State) holdingBack() bool { return len(s.reruns.before) > 0 }

func (s *State) beginRerun(now time.Time, id string, before pb.Status) {
	if !s.holdingBack() {
		s.reruns.until = s.options.Clock.At(now) + rerunPatience
		s.options.Leases.Vouch(0)
		s.wakeTimers.Wake()
	}
	s.reruns.before[id] = before
}

func (s *State) endRerun(id string) {
	delete(s.reruns.before, id)
	s.unreported[catalog.CheckKey(id)] = struct{}{}
	if !s.holdingBack() {
		s.wakeTimers.Wake()
		s.wakeSync.Wake()
	}
}

// answersRerun reports whether there is no more reason to wait for a check. An alias
// may be critical only because it follows another check that is being run again.
func answersRerun(c *check) bool {
	return !c.isProbed() || !c.result.expired && (!c.isAlias() || c.result.status != pb.Status_CRITICAL)
}

// rerunAliasesIfLate covers what the aliases missed while the agent was not running. They have no deadline of their own.
func (s *State) rerunAliasesIfLate(now time.Time) {
	if s.options.Clock.At(now) < s.lastVouched+vouchFor {
		return
	}
	for id, c := range s.live.checks {
		if c.isAlias() && c.result.status != pb.Status_CRITICAL {
			overdue := c.result
			overdue.ends = s.lastVouched
			s.publishCheck(now, id, c.with(overdue))
		}
	}
}

// vouch follows the timers. It returns how soon they must run again.
func (s *State) vouch(now time.Time) time.Duration {
	reading := s.options.Clock.At(now)
	s.lastVouched = reading
	if reading >= s.reruns.until {
		for id := range s.reruns.before {
			s.endRerun(id)
		}
	}
	s.report()
	if s.holdingBack() {
		return s.reruns.until - reading
	}
	s.options.Leases.Vouch(reading + vouchFor)
	return vouchEvery
}

// report brings the inventory that the node's lease carries up to date. Call it before
// unlocking, once a whole change is live: a service must never be reported without its checks.
func (s *State) report() {
	if len(s.unreported) == 0 {
		return
	}
	items := make(map[catalog.ItemKey]catalog.Summary, len(s.unreported))
	for key := range s.unreported {
		items[key] = s.summary(key)
	}
	s.unreported = map[catalog.ItemKey]struct{}{}
	s.options.Leases.Report(items)
}

func (s *State) summary(key catalog.ItemKey) catalog.Summary {
	switch c := s.live.checks[key.ID]; {
	case key == catalog.NodeKey:
		return catalog.SummarizeNode(s.node)
	case key.Kind == pb.ItemKind_SERVICE:
		return catalog.SummarizeService(s.live.services[key.ID].GetService())
	case c == nil:
		return catalog.Summary{}
	default:
		summary := catalog.SummarizeCheck(record(c.LocalCheck, c.result))
		if before, waiting := s.reruns.before[key.ID]; waiting {
			summary.Status = before
		}
		return summary
	}
}
