package history

import (
	"fmt"
	"maps"
)

// IndexesAdvance demands that one run of an agent never gives a client a lower index, nor new content under the same one.
// A restore excuses nothing.
func IndexesAdvance(h *History) (v Verdict) {
	type client struct {
		node string
		mode Mode
	}
	last := map[client]Read{}
	for _, read := range h.Earlier {
		last[client{read.Node, read.Mode}] = read
	}
	for _, read := range h.Reads {
		before, follows := last[client{read.Node, read.Mode}]
		last[client{read.Node, read.Mode}] = read
		switch {
		case !follows || read.Mode == Local:
		case h.suffered(Down, read.Node, Span{before.From, read.To}):
			v.Excused++
		default:
			v.judge(read.Index > before.Index || read.Index == before.Index && maps.Equal(read.Listing, before.Listing), func() string {
				return fmt.Sprintf("%v follows %v; their difference: %s", read, before, difference(before.Listing, read.Listing))
			})
		}
	}
	return v
}

// WatchersCatchUp demands that, once the servers agree with the agents, every watcher comes to hold the same.
func WatchersCatchUp(h *History) (v Verdict) {
	// Statuses go on changing, so the last Sample may have caught the servers between two states.
	for n := len(h.Samples) - 1; n >= 0; n-- {
		if sample := h.Samples[n]; h.Disagreement(sample) == "" {
			for node, held := range sample.Watchers {
				v.judge(sample.current(held), func() string {
					return fmt.Sprintf("at %v the watcher on %s is still behind the catalog: %s", sample.Span, node, difference(held, sample.Catalogs[0].Listing))
				})
			}
			break
		}
	}
	return v
}
