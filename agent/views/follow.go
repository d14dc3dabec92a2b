package views

import (
	"sync"
	"time"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// subscriptions are the views that are kept current by the agent's one Follow stream. It implements rpcclient.Subscriptions.
type subscriptions struct {
	wakeSender wake.One

	mu      sync.Mutex
	lastID  uint64
	views   map[uint64]*view
	pending map[uint64]struct{} // the IDs that the server has yet to hear of, whether added or removed
}

func newSubscriptions() subscriptions {
	return subscriptions{wakeSender: wake.NewOne(), views: map[uint64]*view{}, pending: map[uint64]struct{}{}}
}

// follow keeps a stream open from the first subscription on.
func (v *Views) follow() {
	select {
	case <-v.subscribed.wakeSender:
	case <-v.ctx.Done():
	}
	for pause := time.Duration(0); wake.Wait(v.ctx, nil, pause); pause = 10 * time.Millisecond {
		v.logger.Debug("stopped following a server", "reason", v.servers.Follow(v.ctx, &v.subscribed))
	}
}

func (s *subscriptions) add(w *view) {
	if w.subscription.Load() != 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	if w.subscription.CompareAndSwap(0, s.lastID) {
		s.views[s.lastID] = w
		s.announceLocked(s.lastID)
	}
}

func (s *subscriptions) remove(w *view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id := w.subscription.Swap(0); id != 0 {
		delete(s.views, id)
		s.announceLocked(id)
	}
}

func (s *subscriptions) announceLocked(id uint64) {
	s.pending[id] = struct{}{}
	s.wakeSender.Wake()
}

func (s *subscriptions) Pending(all bool) (*pb.FollowUp, <-chan struct{}) {
	s.mu.Lock()
	if all {
		clear(s.pending)
		for id := range s.views {
			s.pending[id] = struct{}{}
		}
	}
	changed := make(map[uint64]*view, len(s.pending))
	for id := range s.pending {
		changed[id] = s.views[id]
	}
	clear(s.pending)
	s.mu.Unlock()

	up := &pb.FollowUp{Subscribe: map[uint64]*pb.Query{}}
	for id, w := range changed {
		if w == nil {
			up.Unsubscribe = append(up.Unsubscribe, id)
			continue
		}
		w.mu.Lock()
		up.Subscribe[id] = w.queryLocked(pb.Consistency_STALE)
		w.mu.Unlock()
	}
	return up, s.wakeSender
}

func (s *subscriptions) Update(update *pb.Update) {
	s.mu.Lock()
	w := s.views[update.Subscription]
	s.mu.Unlock()
	if w == nil {
		return
	}

	w.mu.Lock()
	fits := update.Answer != nil && w.applyLocked(update.Answer)
	if update.Answer == nil {
		w.forgetLocked()
	}
	w.mu.Unlock()

	switch {
	case update.Answer == nil:
		s.remove(w)
	case !fits: // a Fetch has since brought another server's answer
		s.mu.Lock()
		s.announceLocked(update.Subscription)
		s.mu.Unlock()
	}
}
