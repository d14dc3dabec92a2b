package localstate

import (
	"context"
	"slices"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// ownWritesPatience is the longest that a read waits for this node's changes to reach the catalog.
const ownWritesPatience = time.Second

// AwaitOwnWrites returns once the servers have taken or refused this node's changes so far, as far as they show in a topic.
// A read from the leader then sees them. It gives up after a second, or when ctx ends.
func (s *State) AwaitOwnWrites(ctx context.Context, topic catalog.Topic) {
	u := &s.tracker.unsynced
	if u.count.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	scopes, last := s.scopesOf(topic), u.last
	awaited := func() bool {
		return !s.nodeRefused() && slices.ContainsFunc(scopes, func(in scope) bool { return u.holds(in, last) })
	}
	if !awaited() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ownWritesPatience)
	defer cancel()
	u.readers++
	defer func() { u.readers-- }()
	s.wakeSync.Wake() // it may be gathering registrations
	for ctx.Err() == nil && awaited() {
		settled := u.settled.Next()
		s.mu.Unlock()
		select {
		case <-settled:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
}

// nodeRefused is true while nothing can be synced, for want of a node to put it on.
func (s *State) nodeRefused() bool {
	node := s.tracker.items[catalog.NodeKey]
	return node.held == 0 && node.refusal != ""
}

func (s *State) scopesOf(topic catalog.Topic) (scopes []scope) {
	switch topic.Kind {
	case pb.TopicKind_TOPIC_SERVICE:
		scopes = []scope{{of: oneService, service: topic.Name}, {of: anyService}}
		if s.nodeChangeShowsIn(topic.Name) {
			scopes = append(scopes, scope{of: theNodeItself})
		}
	case pb.TopicKind_TOPIC_NODES:
		scopes = []scope{{of: theNodeItself}}
	case pb.TopicKind_TOPIC_NODE:
		if topic.Name == catalog.Fold(s.node.Name) || topic.Name == s.node.Id {
			scopes = []scope{{of: anything}}
		}
	default:
		scopes = []scope{{of: anything}}
	}
	if topic.Health {
		for _, in := range scopes {
			scopes = append(scopes, scope{in.of, in.service, true})
		}
	}
	return scopes
}

// nodeChangeShowsIn reports whether the node, or a check of it, has changed and has an instance of a service.
func (s *State) nodeChangeShowsIn(service string) bool {
	u := &s.tracker.unsynced
	if !u.holds(scope{of: theNodeItself}, u.last) && !u.holds(scope{of: theNodeItself, health: true}, u.last) {
		return false
	}
	for _, own := range s.live.services {
		if catalog.Fold(own.Service.Name) == service {
			return true
		}
	}
	return service == catalog.ServerServiceName && s.node.ServerPort != 0
}

// noteUnsynced has reads wait for a change to an item of a service or, with nil, of the node.
func (s *State) noteUnsynced(key catalog.ItemKey, of *pb.LocalService) {
	it, health := s.tracker.item(key), key.Kind == pb.ItemKind_CHECK
	s.tracker.unsynced.add(it, scope{of: anything, health: health})
	if of == nil {
		s.tracker.unsynced.add(it, scope{of: theNodeItself, health: health})
	} else {
		s.tracker.unsynced.add(it, scope{oneService, catalog.Fold(of.Service.Name), health})
	}
}

// noteCheckUnsynced leaves out a check whose service is gone, since that removal covers it.
func (s *State) noteCheckUnsynced(c *check) {
	if service := s.live.services[c.ServiceId]; service != nil || c.ServiceId == "" {
		s.noteUnsynced(catalog.CheckKey(c.Id), service)
	}
}
