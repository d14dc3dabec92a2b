package history

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// stallWeight is how many times as long as the harness's ticker a busy process may have waited.
const stallWeight = 3

func (h *History) suffered(harm Harm, node string, during Span) bool {
	return slices.ContainsFunc(h.Troubles, func(t Trouble) bool { return t.Harm == harm && t.Node == node && t.overlaps(during) })
}

func (h *History) absent(node string, during Span) bool {
	return h.suffered(Down, node, during) || h.suffered(Paused, node, during)
}

func (h *History) cut(a, b string, during Span) bool {
	return slices.ContainsFunc(h.Troubles, func(t Trouble) bool { return t.cuts(a, b) && t.overlaps(during) })
}

func (t Trouble) cuts(a, b string) bool {
	return t.Harm == Cut && (t.Node == a && t.Peer == b || t.Node == b && t.Peer == a)
}

// stallsIn gives the stalls that overlap a span.
func (h *History) stallsIn(during Span) []Span {
	first := sort.Search(len(h.Stalls), func(n int) bool { return h.Stalls[n].To >= during.From })
	later := h.Stalls[first:]
	return later[:sort.Search(len(later), func(n int) bool { return later[n].From > during.To })]
}

// stalled is how much of a span the machine did not run for.
func (h *History) stalled(during Span) (total time.Duration) {
	for _, stall := range h.stallsIn(during) {
		total += min(stall.To, during.To) - max(stall.From, during.From)
	}
	return total
}

// held is how long the machine may have held a process up for in a span.
func (h *History) held(during Span) time.Duration { return stallWeight * h.stalled(during) }

// earlier returns the latest moment from which a process has surely had a length of time to run, up to another moment.
func (h *History) earlier(moment, length time.Duration) time.Duration {
	from := moment - length
	for _, stall := range slices.Backward(h.stallsIn(Span{0, moment})) {
		if stall.To <= from {
			break
		}
		from -= stallWeight * (min(stall.To, moment) - stall.From)
	}
	return from
}

// heldForHalf reports whether, by the end of a stall in a span, stalls may have taken over half of a length of time.
func (h *History) heldForHalf(length time.Duration, during Span) bool {
	return slices.ContainsFunc(h.stallsIn(during), func(stall Span) bool {
		return h.held(Span{stall.To - length, stall.To}) > length/2
	})
}

// spans gives the times of the troubles that match, in order. Those no further apart than a distance become one.
func (h *History) spans(distance time.Duration, matches func(Trouble) bool) (joined []Span) {
	var all []Span
	for _, t := range h.Troubles {
		if matches(t) {
			all = append(all, t.Span)
		}
	}
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	for _, span := range all {
		last := len(joined) - 1
		if last < 0 || span.From > joined[last].To+distance {
			joined = append(joined, span)
			continue
		}
		joined[last].To = max(joined[last].To, span.To)
	}
	return joined
}

// silent reports whether nothing went straight from one node to another in all of a span.
func (h *History) silent(from, to string, during Span) bool {
	silences := h.spans(0, func(t Trouble) bool {
		return t.Harm == Silent && t.Node == from && (t.Peer == "" || t.Peer == to) && t.overlaps(during)
	})
	return slices.ContainsFunc(silences, func(s Span) bool { return s.From <= during.From && during.To <= s.To })
}

// informants lists the servers whose word may have reached a reader in a span, straight or through other servers.
func (h *History) informants(reader string, during Span) []string {
	var found []string
	for listeners := []string{reader}; len(listeners) > 0; listeners = listeners[1:] {
		for _, server := range h.Servers {
			if !slices.Contains(found, server) && !h.silent(server, listeners[0], during) {
				found = append(found, server)
				listeners = append(listeners, server)
			}
		}
	}
	return found
}

// hasSay reports whether, at some time in a span, a server could answer a reader or commit an expiry.
func (h *History) hasSay(server, reader string, during Span) bool {
	out := func(peer string) bool {
		return slices.ContainsFunc(h.Troubles, func(t Trouble) bool {
			cut := t.cuts(server, peer) && !t.Leaky
			return (cut || t.Harm == Down && t.Node == peer) && t.From <= during.From && during.To <= t.To
		})
	}
	if !out(reader) {
		return !out(server)
	}
	return len(slices.DeleteFunc(slices.Clone(h.Servers), out)) >= h.Quorum
}
