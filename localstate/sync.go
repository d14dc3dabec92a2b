package localstate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpcclient"
)

// Sync keeps the catalog equal to this node's state, as far as tokens permit, until ctx ends.
func (s *State) Sync(ctx context.Context, cluster Cluster) {
	loop := &syncer{source: s, woken: s.wakeSync, cluster: cluster, logger: s.options.Logger}
	loop.run(ctx)
}

func (s *State) takeDigest(due bool) (sum uint64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !due && !s.tracker.compare {
		return 0, false
	}
	s.tracker.compare = false
	return s.tracker.digest(), true
}

func (s *State) applyComparison(comparison *pb.Comparison) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.compared(comparison)
	if !comparison.Equal {
		s.wakeReview.Wake() // after a start, only now is it known what is listed
	}
}

func (s *State) takeBatch(gatherUntil time.Time) (*pendingBatch, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	next := s.tracker.ripen(now)
	if now.Before(gatherUntil) && s.worthGathering() {
		return nil, gatherUntil
	}
	pending := s.nextBatch(now)
	if pending != nil {
		s.tracker.lastMade = pending.batch.Id
		s.options.Leases.Batched(pending.batch.Id)
	}
	return pending, next
}

func (s *State) applyBatch(pending *pendingBatch, result *pb.BatchResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.applyResult(time.Now(), pending, result)
}

// OnStatus acts on a change in a link's status. old is nil for a new link.
func (s *State) OnStatus(old, status *pb.ClusterStatus) {
	// Only the leader remembers what it refused, and only for its term, so a new one must be shown.
	if rpcclient.ACLsChanged(old, status) || status.Leader != "" && (status.Leader != old.GetLeader() || status.Term != old.GetTerm()) {
		s.RetryRefused()
	}
	if !status.Ready {
		return
	}
	s.mu.Lock()
	s.takeDrains(status)
	// A follower that returns and tells nothing new must not have every agent send the leader a digest.
	t := s.tracker
	familiar := status.Registered && status.Leader != status.Server.GetId() && status.Epoch == t.epoch && status.Disturbed == t.disturbed && status.Term == t.term
	t.disturbed, t.term = status.Disturbed, status.Term
	s.mu.Unlock()
	due := old.GetDisturbed() != status.Disturbed || old.GetRegistered() && !status.Registered
	if old.GetEpoch() != status.Epoch {
		due = !familiar
	}
	if due {
		s.Recheck()
	}
}

// Recheck makes Sync compare digests now: there is a new link, or the catalog changed behind the agent's back.
func (s *State) Recheck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.compare = true
	s.wakeSync.Wake()
}

// RetryRefused sends the refused items again now, and looks at the others' tokens: an ACL or one of the agent's tokens has changed.
func (s *State) RetryRefused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.retryRefused()
	s.wakeReview.Wake()
	s.wakeSync.Wake()
}

// SyncItem is the sync status of a service, a check or the node.
type SyncItem struct {
	api.SyncItem
	// ServiceName is that of the service that the item is or belongs to. It is empty for the node,
	// its checks, and whatever is waiting to be removed.
	ServiceName string
}

// SyncStatus lists every service and check, and the node itself while the servers refuse it.
func (s *State) SyncStatus() []SyncItem {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list []SyncItem
	for key, it := range s.tracker.items {
		serviceID, id := key.ID, key.ID
		switch c := s.live.checks[key.ID]; {
		case key == catalog.NodeKey && it.refusal == "":
			continue
		case key == catalog.NodeKey:
			id = s.options.NodeName
		case key.Kind == pb.ItemKind_CHECK && c == nil:
			serviceID = ""
		case key.Kind == pb.ItemKind_CHECK:
			serviceID = c.ServiceId
			if !s.listed(serviceID) {
				it = s.tracker.items[catalog.ServiceKey(serviceID)] // it shares its service's fate
			}
		}
		status := s.status(it)
		status.Kind, status.ID = kindWord(key.Kind), id
		list = append(list, SyncItem{status, s.live.services[serviceID].GetService().GetName()})
	}
	slices.SortFunc(list, func(a, b SyncItem) int {
		if a.Kind != b.Kind {
			return strings.Compare(b.Kind, a.Kind)
		}
		return strings.Compare(a.ID, b.ID)
	})
	return list
}

func (s *State) status(it *item) api.SyncItem {
	status := api.SyncItem{
		State: api.SyncSynced, Error: cmp.Or(it.beatRefusal, it.refusal), Attempts: it.attempts,
		LastAttempt: it.lastAttempt, LastSynced: it.lastSynced, NextAttempt: it.due,
	}
	if status.Error != "" {
		status.State = api.SyncRefused
	} else if it.inFlight || it.queued() {
		status.State = api.SyncPending
	}
	return status
}

func kindWord(kind pb.ItemKind) string { return strings.ToLower(kind.String()) }
