package localstate

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/rpc"
)

const (
	// A digest goes to the servers at a random time within these bounds after the last one.
	minDigestEvery, maxDigestEvery = 10 * time.Second, 30 * time.Second
	// A large cluster's leader may stretch them, up to so many times.
	maxStretch = 10
	// While registrations keep coming, they wait up to this long to share a Raft entry. Bad news never waits.
	gatherFor = 100 * time.Millisecond
	// pauseAfterError keeps a call that fails at once from spinning.
	pauseAfterError = 100 * time.Millisecond
)

// Cluster is the servers. Its calls try every server for some seconds before they fail, and add the agent's credential.
type Cluster interface {
	Compare(ctx context.Context, sum uint64) (*pb.Comparison, error)
	Sync(ctx context.Context, batch *pb.Batch) (*pb.BatchResult, error)
}

// Sync keeps the catalog equal to this node's state, as far as tokens permit, until ctx ends.
// It has one call in flight at a time, and holds no lock during it.
func (s *State) Sync(ctx context.Context, cluster Cluster) {
	loop := syncLoop{State: s, cluster: cluster}
	for failing := false; ctx.Err() == nil; {
		err := loop.step(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			s.options.Logger.Warn("cannot sync; changes wait on disk until a leader takes them", "error", err)
		case err == nil && failing:
			s.options.Logger.Info("syncing again")
		}
		if failing = err != nil; failing {
			wake.Wait(ctx, nil, pauseAfterError)
		}
	}
}

type syncLoop struct {
	*State
	cluster                Cluster
	flight                 *flight // resent unchanged until it has a result, so that it applies once
	lastFlight, nextDigest time.Time
}

// step makes one call, or waits until there may be one to make.
func (l *syncLoop) step(ctx context.Context) error {
	if l.flight != nil {
		return l.send(ctx)
	}
	l.mu.Lock()
	now := time.Now()
	if l.tracker.compare || !now.Before(l.nextDigest) {
		l.tracker.compare = false
		sum := l.tracker.digest()
		l.mu.Unlock()
		return l.compare(ctx, sum)
	}
	next := l.tracker.ripen(now)
	if until := l.lastFlight.Add(gatherFor); now.Before(until) && l.worthGathering() {
		next = until
	} else if l.flight = l.nextFlight(now); l.flight != nil {
		l.lastFlight, l.tracker.lastMade = now, l.flight.batch.Id
		l.options.Leases.Batched(l.flight.batch.Id)
	}
	l.mu.Unlock()

	if l.flight != nil {
		return l.send(ctx)
	}
	if next.IsZero() || l.nextDigest.Before(next) {
		next = l.nextDigest
	}
	wake.Wait(ctx, l.wakeSync, time.Until(next))
	return nil
}

func (l *syncLoop) compare(ctx context.Context, sum uint64) error {
	comparison, err := l.cluster.Compare(ctx, sum)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.tracker.compare = true
		return err
	}
	l.tracker.compared(comparison)
	if !comparison.Equal {
		l.wakeReview.Wake() // after a start, only now is it known what is listed
	}
	stretch := min(max(comparison.Stretch, 1), maxStretch)
	l.nextDigest = time.Now().Add(time.Duration(stretch) * (minDigestEvery + rand.N(maxDigestEvery-minDigestEvery)))
	return nil
}

func (l *syncLoop) send(ctx context.Context) error {
	result, err := l.cluster.Sync(ctx, l.flight.batch)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.land(time.Now(), l.flight, result)
	l.flight = nil
	return nil
}

// Hear acts on a change in a link's news. old is nil for a new link.
func (s *State) Hear(old, news *pb.News) {
	// Only the leader remembers what it refused, so a new one must be shown.
	if rpc.ACLsChanged(old, news) || news.Leader != "" && news.Leader != old.GetLeader() {
		s.RetryRefused()
	}
	if !news.Ready {
		return
	}
	s.mu.Lock()
	s.hearDrains(news)
	// A follower that returns and tells nothing new must not have every agent send the leader a digest.
	t := s.tracker
	familiar := news.Registered && news.Leader != news.Server.GetId() && news.Epoch == t.epoch && news.Disturbed == t.disturbed && news.Term == t.term
	t.disturbed, t.term = news.Disturbed, news.Term
	s.mu.Unlock()
	due := old.GetDisturbed() != news.Disturbed || old.GetRegistered() && !news.Registered
	if old.GetEpoch() != news.Epoch {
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
			if serviceID = c.ServiceId; !s.listed(serviceID) {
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
