package history

import "slices"

// leases tells when a node's lease may rightly have run out.
//
// A lease must outlast an outage of half its life. The last renewal may be a third of that life older than the outage,
// which leaves the agent a sixth in which to be heard again.
type leases struct {
	history *History
	// stalls are the times at which the machine alone may have ended every lease.
	stalls []Span
	lapses map[link][]Span
}

type link struct{ agent, server string }

func newLeases(h *History) *leases {
	l := &leases{history: h, lapses: map[link][]Span{}}
	for _, stall := range h.Stalls {
		if h.heldForHalf(h.NodeTTL, stall.To) {
			l.stalls = append(l.stalls, stall)
		}
	}
	return l
}

// mayBeOver reports whether an answer may have a node as failed.
func (l *leases) mayBeOver(agent string, read Read) bool {
	h := l.history
	for _, server := range h.Servers {
		for _, lapse := range l.lapsesOf(link{agent, server}) {
			if !l.shows(lapse, read) || !h.hasSay(server, read.Node, Span{lapse.From, read.To}) {
				continue
			}
			if !l.relayed(link{agent, server}, Span{lapse.From, min(lapse.To+redial, read.To)}) {
				return true
			}
		}
	}
	return false
}

// shows reports whether a read falls between a lapse and the node's return, which a Rest proves.
// A Rest that comes before the agent has had time to dial may also have come before the failure.
func (l *leases) shows(lapse Span, read Read) bool {
	h := l.history
	if read.To < lapse.From {
		return false
	}
	viewed := read.From - lingering
	return viewed <= h.restAfter(lapse.To) || h.earlier(viewed, redial) <= lapse.To
}

// relayed reports whether, for all of a span, a server could have asked one peer that heard the agent.
func (l *leases) relayed(broken link, during Span) bool {
	h := l.history
	if h.stalled(during) > 0 {
		return false
	}
	linked := Span{during.From - redial, during.To}
	return slices.ContainsFunc(h.Servers, func(peer string) bool {
		if h.absent(peer, linked) || h.cut(peer, broken.server, linked) {
			return false
		}
		return !slices.ContainsFunc(l.lapsesOf(link{broken.agent, peer}), linked.overlaps)
	})
}

// lapsesOf gives the part of each outage of a link that the lease need not outlast.
func (l *leases) lapsesOf(of link) []Span {
	if lapses, known := l.lapses[of]; known {
		return lapses
	}
	h := l.history
	// No renewal need get through between two troubles that are closer than a redial.
	outages := h.spans(redial, func(t Trouble) bool {
		return t.cuts(of.agent, of.server) || t.Node == of.agent && (t.Harm == Down || t.Harm == Paused)
	})
	lapses := slices.Clone(l.stalls)
	for _, outage := range outages {
		held := h.held(Span{outage.From - h.NodeTTL/3, outage.To + h.NodeTTL/6})
		if from := outage.From + max(h.NodeTTL/2-held, 0); from < outage.To {
			lapses = append(lapses, Span{from, outage.To})
		}
	}
	l.lapses[of] = lapses
	return lapses
}
