package feed

import (
	"iter"
	"strings"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

// Publish makes a catalog current. Only the topics that the changes bear on wake.
// anyWithdrawn says that leases leave some instances out, so that a name may come or go with any other.
func (h *Hub) Publish(state *catalog.State, changes catalog.Changes, anyWithdrawn bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state.Store(state)
	if len(h.feeds) == 0 {
		return
	}
	wholeNodes := map[catalog.InstanceChange]bool{}
	for _, changed := range changes.Instances {
		if changed.ServiceID == "" {
			if wholeNodes[changed] {
				continue
			}
			wholeNodes[changed] = true
		}
		h.logLocked(changed.InstanceRef, changed.Extent)
		if anyWithdrawn && changed.Extent == catalog.Listing {
			h.logNamesLocked(changed.InstanceRef)
		}
	}
	for _, name := range changes.Names {
		h.logNameLocked(name)
	}
}

// LeasesChanged wakes the topics that show the items in the news.
func (h *Hub) LeasesChanged(news lease.News) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.feeds) == 0 {
		return
	}
	for _, agent := range news.Decided {
		h.decidedLocked(agent)
	}
	for change, extent := range news.Changed {
		ref, found := h.State().InstanceOf(change.Agent, change.Item)
		if !found {
			continue
		}
		h.logLocked(ref, extent)
		if extent == catalog.Listing {
			h.logNamesLocked(ref)
		}
	}
	for _, near := range news.Near {
		ref, found := h.State().InstanceOf(near.Agent, near.Item)
		if !found {
			continue
		}
		for f := range h.feedsOfLocked(ref, catalog.ChecksOnly) {
			f.announceLocked(near)
		}
	}
}

func (h *Hub) logLocked(ref catalog.InstanceRef, extent catalog.Extent) {
	var c *change
	for f := range h.feedsOfLocked(ref, extent) {
		if c == nil {
			c = &change{key: ref.Key(), node: ref.Node.Name, service: strings.Clone(ref.ServiceName), at: h.clock.Now()}
		}
		h.appendLocked(f, c)
	}
}

func (h *Hub) logNamesLocked(ref catalog.InstanceRef) {
	if ref.ServiceID != "" {
		h.logNameLocked(ref.ServiceName)
		return
	}
	for service := range h.State().ServicesOn(ref.Node.Name) {
		h.logNameLocked(service.Name)
	}
}

func (h *Hub) logNameLocked(name string) {
	if f := h.feeds[catalog.Topic{Kind: pb.TopicKind_TOPIC_NAMES}]; f != nil {
		name = strings.Clone(name)
		h.appendLocked(f, &change{key: name, service: name, at: h.clock.Now()})
	}
}

func (h *Hub) appendLocked(f *Feed, c *change) {
	if len(f.log.changes) == 0 {
		h.logging[f] = struct{}{}
	}
	f.log.add(c, func() int { return h.State().TopicSize(f.topic) })
	f.wakeLocked()
}

var checkStates = []string{catalog.AnyState, pb.Status_PASSING.Word(), pb.Status_WARNING.Word(), pb.Status_CRITICAL.Word()}

// feedsOfLocked yields, some twice, the feeds other than that of names that may have an entry for an instance or a node.
func (h *Hub) feedsOfLocked(ref catalog.InstanceRef, extent catalog.Extent) iter.Seq[*Feed] {
	return func(yield func(*Feed) bool) {
		more := true
		offer := func(kind pb.TopicKind, name string) {
			if h.ofKind[kind] == 0 {
				return
			}
			if f := h.feeds[catalog.NewTopic(kind, name, true)]; f != nil && more {
				more = yield(f)
			}
			if extent == catalog.ChecksOnly {
				return
			}
			if f := h.feeds[catalog.NewTopic(kind, name, false)]; f != nil && more {
				more = yield(f)
			}
		}
		for _, state := range checkStates {
			offer(pb.TopicKind_TOPIC_STATE, state)
		}
		offer(pb.TopicKind_TOPIC_INSTANCES, "")
		offer(pb.TopicKind_TOPIC_NODE, ref.Node.Name)
		if ref.Node.Id != "" {
			offer(pb.TopicKind_TOPIC_NODE, ref.Node.Id)
		}
		if ref.ServiceID != "" {
			offer(pb.TopicKind_TOPIC_SERVICE, ref.ServiceName)
			return
		}
		offer(pb.TopicKind_TOPIC_NODES, "")
		if h.ofKind[pb.TopicKind_TOPIC_SERVICE] > 0 {
			for service := range h.State().ServicesOn(ref.Node.Name) {
				offer(pb.TopicKind_TOPIC_SERVICE, service.Name)
			}
		}
	}
}
