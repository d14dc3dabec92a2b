package history

import (
	"fmt"
	"slices"
)

// NothingLostOrReturned holds every answer to what clients were told of their registrations and tokens.
func NothingLostOrReturned(h *History) (v Verdict) {
	var instances []*Instance // without their heartbeats, which are most of the work and have no bearing here
	for _, i := range h.Instances {
		ops := slices.DeleteFunc(slices.Clone(i.Ops), func(op Op) bool { return op.Verb == Beat })
		instances = append(instances, &Instance{ID: i.ID, Node: i.Node, TTL: i.TTL, Timeout: i.Timeout, Ops: ops, Probes: i.Probes})
	}
	for _, read := range h.Reads {
		for id := range read.Listing {
			if h.Instances[id] == nil {
				v.violate("%v lists %s, which was deregistered long ago", read, id)
			}
		}
		rest := h.restBefore(read.From)
		for _, i := range instances {
			if read.Mode != Local || read.Node == i.Node {
				h.judgePresence(&v, i, read, rest)
			}
		}
	}
	if len(h.Samples) > 0 {
		h.judgeTokens(&v, h.Samples[len(h.Samples)-1])
	}
	return v
}

// judgePresence holds an agent to its own 200s at once. The catalog is a copy, and is held to what it had at the last Rest.
func (h *History) judgePresence(v *Verdict, i *Instance, read Read, rest Rest) {
	_, added := rest.Listing[i.ID]
	removed := !added && i.tried(Deregister, rest.At)
	if read.Mode == Local {
		added = added || i.done(Register, read.From)
		removed = removed || i.done(Deregister, read.From)
	}
	_, listed := read.Listing[i.ID]
	switch {
	case removed || !i.tried(Register, read.To):
		v.judge(!listed, func() string { return fmt.Sprintf("%v lists %s", read, i.story(read.To)) })
	case !added || i.tried(Deregister, read.To):
	case h.suffered(Wiped, i.Node, Span{i.born(), read.To}):
		v.Excused++
	default:
		v.judge(listed, func() string { return fmt.Sprintf("%v lacks %s", read, i.story(read.To)) })
	}
}

// judgeTokens looks at the servers once they hold the same catalog.
func (h *History) judgeTokens(v *Verdict, sample Sample) {
	if sample.forked() != "" {
		return
	}
	for _, i := range h.Instances {
		revoked := i.done(Revoke, sample.From)
		switch {
		case !revoked && (!i.done(Grant, sample.From) || i.tried(Revoke, sample.To)):
		case h.undone(i):
			v.Excused++
		default:
			v.judge(sample.Catalogs[0].Tokens[i.ID] != revoked, func() string {
				return fmt.Sprintf("at %v the catalog has lost a change to the token of %s", sample.Span, i.story(sample.To))
			})
		}
	}
}

// undone reports whether a restore may have taken back a change to an instance's token.
func (h *History) undone(i *Instance) bool {
	for _, op := range i.Ops {
		if (op.Verb == Grant || op.Verb == Revoke) && h.suffered(Restored, "", op.Span) {
			return true
		}
	}
	return false
}
