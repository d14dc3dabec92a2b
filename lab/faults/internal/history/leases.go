package history

import "slices"

// leases tells when a node's lease may rightly have run out.
//
// A lease must outlast an outage of half its life. The last renewal may be a third of that life older than the outage,
// which leaves the agent a sixth in which to be heard again.
type leases struct {
	history *History
	lapses  map[link][]Span
}

type link struct{ agent, server string }

func newLeases(h *History) *leases { return &leases{history: h, lapses: map[link][]Span{}} }

// mayBeOver tells, for the node of each instance in an answer, whether the answer may have it as failed.
func (l *leases) mayBeOver(read Read) map[string]bool {
	if read.Mode == Local {
		return nil
	}
	h := l.history
	// A Rest proves that a failed node is back. One that came before its agent had time to dial may have preceded the failure.
	viewed := read.From - lingering
	showing := Span{min(h.restBefore(viewed).At, h.earlier(viewed, redial)), read.To}
	starved := h.heldForHalf(h.NodeTTL, showing)
	over := map[string]bool{}
	for id := range read.Listing {
		i := h.Instances[id]
		if i == nil {
			continue
		}
		if _, known := over[i.Node]; !known {
			over[i.Node] = starved || l.lapsed(i.Node, read.Node, showing)
		}
	}
	return over
}

// lapsed reports whether, in a span, an agent's lease may have run out on a server that has a say in a reader's answers.
func (l *leases) lapsed(agent, reader string, during Span) bool {
	h := l.history
	for _, server := range h.Servers {
		for _, lapse := range l.lapsesOf(link{agent, server}) {
			if !lapse.overlaps(during) || !h.hasSay(server, reader, Span{lapse.From, during.To}) {
				continue
			}
			if !l.relayed(link{agent, server}, Span{lapse.From, min(lapse.To+redial, during.To)}) {
				return true
			}
		}
	}
	return false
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
	var lapses []Span
	for _, outage := range outages {
		held := h.held(Span{outage.From - h.NodeTTL/3, outage.To + h.NodeTTL/6})
		if from := outage.From + max(h.NodeTTL/2-held, 0); from < outage.To {
			lapses = append(lapses, Span{from, outage.To})
		}
	}
	l.lapses[of] = lapses
	return lapses
}
