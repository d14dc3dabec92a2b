package history

import (
	"slices"
	"time"
)

const (
	// noting is how long an agent may take to note the result of a probe on which it has hung up.
	noting = 50 * time.Millisecond
	// saving is how long it may then take to put the result on disk.
	saving = 500 * time.Millisecond
)

// knownBad is the earliest moment since which, up to another, the agent has surely known that an instance is not healthy.
// It is Forever if there is none.
func (h *History) knownBad(i *Instance, until time.Duration) time.Duration {
	return min(i.removedAt(), i.maintainedSince(until), h.failingSince(i, until), h.wipedAt(i))
}

// removedAt is when the agent answered 200 to the instance's removal, or Forever.
func (i *Instance) removedAt() time.Duration {
	for _, op := range slices.Backward(i.Ops) {
		if op.Verb == Deregister && op.Outcome == Done {
			return op.To
		}
	}
	return Forever
}

// maintainedSince is the start of a maintenance that surely lasted up to a moment, or Forever.
func (i *Instance) maintainedSince(until time.Duration) time.Duration {
	since := Forever
	for _, op := range i.Ops {
		switch {
		case op.From >= until:
			return since
		case op.Verb == Maintain && op.Outcome == Done:
			since = min(since, op.To)
		case op.Verb == Resume && op.mayApply():
			since = Forever
		}
	}
	return since
}

// failingSince is when the agent had noted the first of the failed probes that lead up to a moment, or Forever.
func (h *History) failingSince(i *Instance, until time.Duration) time.Duration {
	since := Forever
	for _, probe := range slices.Backward(i.Probes) {
		switch {
		case probe.From >= until:
		case probe.Passed:
			return since
		case h.remembers(i.Node, probe, until):
			since = probe.To + noting + h.held(Span{probe.To, probe.To + noting})
		}
	}
	return since
}

// remembers reports whether an agent surely noted a probe's result in time, and still had it at a moment.
// Nobody is told 200 of a probe, so a crash may lose one that was not yet on disk.
func (h *History) remembers(agent string, probe Probe, until time.Duration) bool {
	if probe.To >= until || h.absent(agent, Span{probe.From, probe.To + noting}) {
		return false
	}
	if !h.suffered(Down, agent, Span{probe.To, until}) {
		return true
	}
	unsaved := Span{probe.From, probe.To + saving}
	unsaved.To += h.held(unsaved)
	return !h.absent(agent, unsaved) && !h.suffered(FullDisk, agent, unsaved)
}

// wipedAt is when an instance was lost with its agent's data, or Forever.
func (h *History) wipedAt(i *Instance) time.Duration {
	registered := Forever
	for _, op := range i.Ops {
		if op.Verb == Register {
			registered = op.To
		}
	}
	for _, t := range h.Troubles {
		if t.Harm == Wiped && t.Node == i.Node && t.From > registered {
			return t.To
		}
	}
	return Forever
}
