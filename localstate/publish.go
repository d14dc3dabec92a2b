package localstate

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/server/lease"
)

// publishService makes a service live, or removes it if it is nil. Do so before its checks.
func (s *State) publishService(id string, service *pb.LocalService) {
	s.live.setService(id, service)
	s.dirty(itemKey{pb.ItemKind_SERVICE, id})
	s.changed.Wake()
}

// publishCheck makes a check live, or removes it if it is nil, and sets off all that follows from that.
func (s *State) publishCheck(now time.Time, id string, c *check) {
	old := s.live.checks[id]
	if old == nil && c == nil {
		return
	}
	if c.lapsed(now) {
		c = c.with(s.current(c, now))
	}
	s.live.setCheck(id, c)
	run := s.running[id]
	if run == nil {
		run = &running{}
		s.running[id] = run
	}
	s.renewLease(now, run, old, c)
	s.restartProbe(run, old, c)
	s.setTimer(id, run, c)
	if c == nil {
		delete(s.running, id)
	}

	key := itemKey{pb.ItemKind_CHECK, id}
	if old == nil {
		s.tracker.item(key).removalToken = ""
	} else if c == nil {
		// The agent's own token seldom has a right to the check's service.
		it := s.tracker.item(key)
		it.removalToken = cmp.Or(it.removalToken, old.Token, s.options.Tokens.Registration(old.FromConfig))
	}
	switch {
	case old == nil || c == nil || old.LocalCheck != c.LocalCheck || old.result.status != c.result.status:
		s.dirty(key)
	case old.result.output == c.result.output:
		return
	case old.result.observed && !old.result.expired:
		s.tracker.postpone(key, now.Add(s.options.OutputDelay))
		s.wakeSync.Wake()
	default:
		s.dirty(key) // the first real output explains the status, and is worth a Raft entry
	}
	s.changed.Wake()
}

func (s *State) dirty(key itemKey) {
	s.tracker.dirty(key)
	if it := s.tracker.items[key]; it.waitingSince.IsZero() {
		it.waitingSince = time.Now()
	}
	s.wakeSync.Wake()
}

func (s *State) renewLease(now time.Time, run *running, old, c *check) {
	switch {
	case c.isTTL():
		version := s.options.Leases.Renew(s.renewal(now, c))
		if !old.isTTL() || old.result.status != c.result.status {
			run.floor = version
		} else if old.Definition.Ttl != c.Definition.Ttl {
			// No hash covers the TTL, yet a server that missed this lease must stop trusting the last one.
			run.floor = version
			s.tracker.force(itemKey{pb.ItemKind_CHECK, c.Id})
		}
	case old.isTTL():
		if old.ServiceId != "" && s.live.services[old.ServiceId] == nil {
			// Servers without quorum cannot remove the service, but they can stop serving it.
			old = old.with(old.result.lapse(now, "The service was deregistered"))
		}
		ended := s.renewal(now, old)
		ended.Ended, run.floor = true, 0
		s.options.Leases.Renew(ended)
	}
}

func (s *State) renewal(now time.Time, c *check) lease.Renewal {
	r, ttl := c.result, time.Duration(c.Definition.Ttl)
	if r.status == pb.Status_CRITICAL {
		r.deadline = now.Add(ttl) // it must outlast every passing lease before it
	}
	return lease.Renewal{
		Check: c.Id, Status: r.status, Output: r.output, TTL: ttl,
		Deadline: s.options.Clock.At(r.deadline), LastHeartbeat: r.at,
	}
}

func (s *State) restartProbe(run *running, old, c *check) {
	switch {
	case !c.isProbed():
		if old.isProbed() {
			s.options.Probes.Stop(old.Id)
			run.probe = 0
		}
	case old == nil || old.LocalCheck != c.LocalCheck && !sameProbe(old, c):
		s.sequence++
		id, probe := c.Id, s.sequence
		run.probe = probe
		s.options.Probes.Start(c.LocalCheck, c.result.status, func(r checks.Result) { s.probed(id, probe, r) })
	}
}

func sameProbe(a, b *check) bool {
	return a.Token == b.Token && a.FromConfig == b.FromConfig && proto.Equal(a.Definition, b.Definition)
}
