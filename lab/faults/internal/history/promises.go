package history

import (
	"fmt"
	"slices"
	"time"
)

const (
	// lateness is promise 1's bound.
	lateness = 250 * time.Millisecond
	// redial is how long promise 5 gives a node to reach another that has become reachable.
	redial = time.Second
	// transit is how long a heartbeat may be gathered and then travel.
	transit = 200 * time.Millisecond
	// lingering is how long a check that did fail may go on reading critical: the life of a view.
	lingering = time.Second
)

// NothingPassesLate holds every passing instance of every answer to promise 1.
func NothingPassesLate(h *History) (v Verdict) {
	for _, read := range h.Reads {
		// An answer counts from when it arrived. Where it may have been held up on its way out, it counts from its request.
		left := read.To
		if h.suffered(Paused, read.Node, read.Span) || h.stalled(Span{read.To - lateness, read.To}) > 0 {
			left = read.From
		}
		for id, passing := range read.Listing {
			i := h.Instances[id]
			if !passing || i == nil {
				continue
			}
			deadline := i.latestDeadline(read.To)
			if left <= deadline+lateness && read.To > deadline+lateness {
				v.Excused++
				continue
			}
			v.judge(left <= deadline+lateness, func() string {
				return fmt.Sprintf("%v says passing %v past the TTL of %s", read, left-deadline, i.story(read.To))
			})
		}
	}
	return v
}

// latestDeadline is the latest that the TTL can end, by the requests made before a moment.
func (i *Instance) latestDeadline(before time.Duration) time.Duration {
	for _, op := range slices.Backward(i.Ops) {
		if op.From < before && op.renews() && op.Outcome != Refused {
			return op.To + i.TTL
		}
	}
	return 0
}

func (o Op) renews() bool { return o.Verb == Beat || o.Verb == Register && o.Outcome != Unsaved }

// NoFalseAlarm holds every listed instance that kept beating to promise 2.
func NoFalseAlarm(h *History) (v Verdict) {
	type route struct{ id, reader string }
	reaching := map[route][]Op{}
	earliest := Forever // no answer depends on a heartbeat that ran out before this
	for _, read := range h.Reads {
		earliest = min(earliest, h.restBefore(read.From).At, read.From-lingering)
	}
	for _, read := range h.Reads {
		for id, passing := range read.Listing {
			i := h.Instances[id]
			if i == nil || i.tried(Deregister, read.To) {
				continue
			}
			// One that did fail needs Raft to pass again, so it is held to the promise from the next Rest.
			rest := h.restBefore(read.From)
			if wasPassing, listed := rest.Listing[id]; listed && !wasPassing {
				continue
			}
			since := Span{min(rest.At, read.From-lingering), read.To}
			if !i.unbroken(i.Ops, since) {
				continue
			}
			via := route{id, read.Node}
			if _, known := reaching[via]; !known {
				reaching[via] = slices.DeleteFunc(slices.Clone(i.Ops), func(op Op) bool {
					return op.renews() && op.To+i.TTL >= earliest && !h.reaches(i, op, read)
				})
			}
			if read.Mode != Local && !i.unbroken(reaching[via], since) || h.suffered(Wiped, i.Node, since) || h.forgot(i, since) {
				v.Excused++
				continue
			}
			v.judge(passing, func() string { return fmt.Sprintf("%v says critical of %s", read, i.story(read.To)) })
		}
	}
	return v
}

// unbroken reports whether ops surely kept the TTL from running out, for as much of a span as follows the registration.
func (i *Instance) unbroken(ops []Op, during Span) bool {
	var deadline time.Duration
	for _, op := range ops {
		switch {
		case !op.renews() || op.Outcome != Done && op.Outcome != Unsaved:
		case op.Verb == Beat && op.To > deadline && op.To > during.From:
			return deadline > during.To
		default:
			deadline = op.From + i.TTL
		}
	}
	return deadline > during.To
}

// forgot reports whether the agent stopped while a heartbeat that it could not save still counted.
func (h *History) forgot(i *Instance, during Span) bool {
	return slices.ContainsFunc(i.Ops, func(op Op) bool {
		counted := Span{op.From, op.From + i.TTL}
		return op.Outcome == Unsaved && counted.overlaps(during) && h.suffered(Down, i.Node, counted)
	})
}

// reaches reports whether promise 2's premise held for a heartbeat, on every server that may have had a say in a read.
func (h *History) reaches(i *Instance, beat Op, read Read) bool {
	sending := Span{beat.From - redial, beat.To + transit}
	asking := Span{sending.From, beat.To + i.TTL + lateness}
	if h.suffered(Down, i.Node, sending) || h.suffered(Paused, i.Node, Span{beat.From, sending.To}) || h.stalled(Span{beat.From, sending.To}) > transit/2 {
		return false
	}
	for _, server := range h.Servers {
		if !h.cut(i.Node, server, sending) || !h.hasSay(server, read.Node, Span{beat.From, asking.To}) {
			continue
		}
		relayed := h.stalled(Span{beat.From, asking.To}) == 0 && slices.ContainsFunc(h.Servers, func(peer string) bool {
			return !h.absent(peer, asking) && !h.cut(i.Node, peer, asking) && !h.cut(peer, server, asking)
		})
		if !relayed {
			return false
		}
	}
	return true
}

// hasSay reports whether, at some time in a span, a server could answer a reader or commit an expiry.
func (h *History) hasSay(server, reader string, during Span) bool {
	out := func(peer string) bool {
		return slices.ContainsFunc(h.Troubles, func(t Trouble) bool {
			cut := t.Harm == Cut && !t.Leaky && (t.Node == server && t.Peer == peer || t.Node == peer && t.Peer == server)
			return (cut || t.Harm == Down && t.Node == peer) && t.From <= during.From && during.To <= t.To
		})
	}
	if !out(reader) {
		return !out(server)
	}
	return len(slices.DeleteFunc(slices.Clone(h.Servers), out)) >= h.Quorum
}
