package history

import (
	"testing"
	"time"
)

func ms(from, to int) Span {
	return Span{time.Duration(from) * time.Millisecond, time.Duration(to) * time.Millisecond}
}

// beating is a history in which "web" on agent "a" has a TTL of 1 s, and beats every 250 ms from 0 until a moment.
func beating(until int, more ...Op) *History {
	web := &Instance{ID: "web", Node: "a", TTL: time.Second, Ops: []Op{{Register, ms(0, 1), Done}}}
	for at := 250; at <= until; at += 250 {
		web.Ops = append(web.Ops, Op{Beat, ms(at, at+1), Done})
	}
	web.Ops = append(web.Ops, more...)
	return &History{Servers: []string{"s1", "s2", "s3"}, Quorum: 2, NodeTTL: 2 * time.Second, Instances: map[string]*Instance{"web": web}}
}

var passing, critical, absent = Listing{"web": true}, Listing{"web": false}, Listing{}

func (h *History) reading(node string, mode Mode, during Span, index uint64, listing Listing) *History {
	h.Reads = append(h.Reads, Read{node, mode, during, index, listing})
	return h
}

func (h *History) seeing(at int, listing Listing) *History {
	return h.reading("s1", Stale, ms(at, at+1), 1, listing)
}

func (h *History) with(harm Harm, node string, during Span, peers ...string) *History {
	if harm != Cut {
		peers = []string{""}
	}
	for _, peer := range peers {
		h.Troubles = append(h.Troubles, Trouble{Harm: harm, Node: node, Peer: peer, Span: during})
	}
	return h
}

func (h *History) stalling(during Span) *History {
	h.Stalls = append(h.Stalls, during)
	return h
}

func (h *History) resting(at int, listing Listing) *History {
	h.Rests = append(h.Rests, Rest{ms(at, at).From, listing})
	return h
}

// sampling adds a Sample of the agent, a watcher and each server's catalog.
func (h *History) sampling(at int, term uint64, agent, watcher Listing, catalogs ...Listing) *History {
	s := Sample{Span: ms(at, at+1), Term: term, Agents: map[string]Listing{"a": agent}, Watchers: map[string]Listing{"a": watcher}}
	for _, listing := range catalogs {
		s.Catalogs = append(s.Catalogs, Catalog{Digest: difference(listing, nil), Listing: listing, Alive: map[string]bool{"a": true}})
	}
	h.Samples = append(h.Samples, s)
	return h
}

type finding string

const good, excused, violated, ignored finding = "good", "excused", "violated", "ignored"

type example struct {
	name    string
	history *History
	want    finding
}

func expect(t *testing.T, check func(*History) Verdict, examples []example) {
	t.Helper()
	for _, e := range examples {
		got, v := ignored, check(e.history)
		switch {
		case len(v.Violations) > 0:
			got = violated
		case v.Excused > 0:
			got = excused
		case v.Judged > 0:
			got = good
		}
		if got != e.want {
			t.Errorf("%s: %s, want %s: %+v", e.name, got, e.want, v)
		}
	}
}

func TestNothingPassesLate(t *testing.T) {
	slow := func(h *History) *History { return h.reading("s1", Watch, ms(1000, 3000), 1, passing) }
	expect(t, NothingPassesLate, []example{
		{"within the bound", beating(1000).seeing(2240, passing), good},
		{"past the bound", beating(1000).seeing(2260, passing), violated},
		{"its agent died", beating(1000).with(Down, "a", ms(1100, 9000)).seeing(2260, passing), violated},
		{"a refused beat renews nothing", beating(1000, Op{Beat, ms(2000, 2001), Refused}).seeing(2260, passing), violated},
		{"an unanswered beat may", beating(1000, Op{Beat, ms(2000, 2001), Unknown}).seeing(2260, passing), good},
		{"a later beat does not", beating(1000, Op{Beat, ms(3000, 3001), Done}).seeing(2260, passing), violated},
		{"an answer counts from its arrival", slow(beating(1000)), violated},
		{"unless its agent was paused", slow(beating(1000).with(Paused, "s1", ms(1500, 2990))), excused},
		{"or the machine stalled", slow(beating(1000).stalling(ms(2000, 2990))), excused},
		{"a stall does not cover a late request", beating(1000).stalling(ms(2000, 2990)).seeing(3000, passing), violated},
	})
}

func TestNoFalseAlarm(t *testing.T) {
	fault := ms(2000, 9000)
	alarm := func(h *History) *History { return h.seeing(5000, critical) }
	expect(t, NoFalseAlarm, []example{
		{"passing", beating(6000).seeing(5000, passing), good},
		{"critical", alarm(beating(6000)), violated},
		{"it stopped beating", alarm(beating(3000)), ignored},
		{"it failed since the last rest", alarm(beating(1000, Op{Beat, ms(4900, 4901), Done})), ignored},
		{"quorum is lost", alarm(beating(6000).with(Down, "s2", fault).with(Down, "s3", fault)), violated},
		{"a peer relays", alarm(beating(6000).with(Cut, "a", fault, "s1", "s2")), violated},
		{"a peer relays its registration", beating(0).with(Cut, "a", ms(0, 900), "s1").seeing(500, critical), violated},
		{"or may be too slow to", beating(0).with(Cut, "a", ms(0, 900), "s1").stalling(ms(60, 140)).seeing(500, critical), excused},
		{"the only relay is down", alarm(beating(6000).with(Cut, "a", fault, "s1", "s2").with(Down, "s3", fault)), excused},
		{"the agent is cut off", alarm(beating(6000).with(Cut, "a", fault, "s1", "s2", "s3")), excused},
		{"a stall shorter than its TTL", alarm(beating(6000).stalling(ms(3000, 3100))), violated},
		{"the reader's server is cut off", alarm(beating(6000).with(Cut, "s1", fault, "a", "s2", "s3")), excused},
		{"another server is", alarm(beating(6000).with(Cut, "s2", fault, "a", "s1", "s3")), violated},
		{"the machine stalled", alarm(beating(6000).stalling(ms(3000, 4000))), excused},
		{"a restore", alarm(beating(6000).with(Restored, "", fault)), violated},
	})
}

func TestNothingLostOrReturned(t *testing.T) {
	removal := Op{Deregister, ms(2000, 2001), Done}
	local := func(h *History, listing Listing) *History { return h.reading("a", Local, ms(5000, 5001), 0, listing) }
	granted := func() *History {
		return beating(0, Op{Grant, ms(10, 11), Done}).sampling(5000, 1, absent, absent, absent)
	}
	expect(t, NothingLostOrReturned, []example{
		{"kept", local(beating(0), passing), good},
		{"lost by its agent", local(beating(0).with(Down, "a", ms(100, 200)), absent), violated},
		{"wiped", local(beating(0).with(Wiped, "a", ms(100, 200)), absent), excused},
		{"perhaps deregistered", local(beating(0, Op{Deregister, ms(2000, 2001), Unknown}), absent), ignored},
		{"back on its agent", local(beating(0, removal), critical), violated},
		{"not yet in the catalog", beating(0).seeing(5000, absent), ignored},
		{"lost by the catalog", beating(0).resting(1000, passing).seeing(5000, absent), violated},
		{"not yet out of the catalog", beating(0, removal).resting(1000, passing).seeing(5000, critical), ignored},
		{"back in the catalog", beating(0, removal).resting(3000, absent).seeing(5000, critical), violated},
		{"back from long ago", new(History).seeing(5000, critical), violated},
		{"a lost token", granted(), violated},
		{"a token newer than the snapshot", granted().with(Restored, "", ms(5, 100)), excused},
		{"a token older than the snapshot", granted().with(Restored, "", ms(50, 100)), violated},
	})
}

func TestLinearizable(t *testing.T) {
	at := func(moment int, verb Verb, value string, outcome Outcome) Access {
		return Access{Op: Op{verb, ms(moment, moment+1), outcome}, Key: "k", Value: value}
	}
	from0 := func(accesses ...Access) *History {
		return &History{Initial: map[string]string{"k": "0"}, Accesses: accesses}
	}
	expect(t, Linearizable, []example{
		{"a read of a write", from0(at(10, Put, "1", Done), at(20, Get, "1", Done)), good},
		{"a stale read", from0(at(10, Put, "1", Done), at(20, Get, "0", Done)), violated},
		{"a value lost between rounds", from0(at(20, Get, "", Done)), violated},
		{"a refused write shows", from0(at(10, Put, "1", Refused), at(20, Get, "1", Done)), violated},
		{"an unanswered write lands late", from0(at(10, Put, "1", Unknown), at(20, Get, "0", Done), at(30, Get, "1", Done)), good},
		{"or twice", from0(at(10, Put, "1", Unknown), at(20, Get, "1", Done), at(30, Put, "2", Done), at(40, Get, "1", Done)), violated},
		{"a restore", from0(at(10, Save, "", Done), at(20, Put, "1", Done), at(30, Restore, "", Done), at(40, Get, "0", Done)), good},
		{"that undoes too much", from0(at(10, Put, "1", Done), at(20, Save, "", Done), at(30, Restore, "", Done), at(40, Get, "0", Done)), violated},
	})
}

func TestIndexesAdvance(t *testing.T) {
	then := func(index uint64, listing Listing) *History {
		h := &History{Earlier: []Read{{"a", Watch, ms(0, 10), 5, passing}}}
		return h.reading("a", Watch, ms(20, 100), index, listing)
	}
	expect(t, IndexesAdvance, []example{
		{"up", then(6, critical), good},
		{"no change", then(5, passing), good},
		{"down", then(4, passing), violated},
		{"a change under the same index", then(5, critical), violated},
		{"the agent restarted", then(4, passing).with(Down, "a", ms(11, 19)), excused},
		{"a server did", then(4, passing).with(Down, "s1", ms(11, 19)), violated},
	})
}

func TestWatchersCatchUp(t *testing.T) {
	behind := func() *History { return beating(0).sampling(0, 1, critical, passing, critical) }
	expect(t, WatchersCatchUp, []example{
		{"in the end", behind().sampling(9000, 1, critical, critical, critical), good},
		{"never", behind(), violated},
		{"it has no answer", beating(0).sampling(0, 1, absent, nil, absent), violated},
	})
}

func TestConverges(t *testing.T) {
	apartUntil := func(h *History, at int, term uint64) *History {
		return h.sampling(0, 1, critical, nil, passing).sampling(at, term, critical, nil, passing).sampling(at+50, term, critical, nil, critical)
	}
	tokenless := func() *History { return beating(0, Op{Grant, ms(0, 0), Done}) }
	expect(t, Converges, []example{
		{"in time", apartUntil(beating(0), 1900, 1), good},
		{"late", apartUntil(beating(0), 2100, 1), violated},
		{"under a new leader", apartUntil(beating(0), 2100, 2), good},
		{"the machine stalled", apartUntil(beating(0).stalling(ms(500, 1000)), 2100, 1), excused},
		{"a wiped node waits for its name", apartUntil(beating(0).with(Wiped, "a", ms(0, 1)), 3000, 1), excused},
		{"servers differ", beating(0).sampling(0, 1, passing, nil, passing, critical), violated},
		{"an instance is missing", beating(0).sampling(0, 1, passing, nil, absent), violated},
		{"without a token it may be", tokenless().sampling(5, 1, passing, nil, absent), good},
		{"but may not be pinned", tokenless().sampling(5, 1, critical, nil, passing), violated},
	})
}
