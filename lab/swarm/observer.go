//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/wake"
)

// ledger notes when each server first called each instance critical, and judges that against the end of its TTL.
type ledger struct {
	mu sync.Mutex
	// ends holds the instances that stopped beating. No other may ever be critical.
	ends     map[string]span
	critical map[sighting]time.Time
	falsely  []string
	answered map[string]time.Time // when each server last did
	answers  int
}

type sighting struct{ server, instance string }

func newLedger() *ledger {
	return &ledger{ends: map[string]span{}, critical: map[sighting]time.Time{}, answered: map[string]time.Time{}}
}

// expect says from when an instance may be critical, and when its lease ends at the latest.
func (l *ledger) expect(instance string, end span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ends[instance] = end
}

// note takes the entries that a server has just listed as critical.
func (l *ledger) note(server string, now time.Time, entries []*pb.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answers++
	l.answered[server] = now
	for _, entry := range entries {
		seen := sighting{server, entry.Service.GetId()}
		if _, already := l.critical[seen]; already || entry.Service == nil || entry.Service.Name == catalog.ServerServiceName {
			continue // a failed node shows in each of its instances
		}
		l.critical[seen] = now
		if end, stopped := l.ends[seen.instance]; !stopped || now.Before(end.from) {
			l.falsely = append(l.falsely, fmt.Sprintf("%s on %s at %s: %s", seen.instance, server, now.Format(time.TimeOnly+".000"), entry.Checks[0].Output))
		}
	}
}

// silent names a server that has not answered in the last second, if there is one.
func (l *ledger) silent(servers []string, now time.Time) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, server := range servers {
		if now.Sub(l.answered[server]) > time.Second {
			return server
		}
	}
	return ""
}

// falseExpiries describes each instance that was critical before its time, and counts the answers that were looked at.
func (l *ledger) falseExpiries() (descriptions []string, answers int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.falsely), l.answers
}

// lateness gives how long after its lease each stopped instance was critical on each server, and counts those that are not yet.
func (l *ledger) lateness(servers []string) (late []time.Duration, missing int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for instance, end := range l.ends {
		for _, server := range servers {
			if at, seen := l.critical[sighting{server, instance}]; seen {
				late = append(late, at.Sub(end.to))
			} else {
				missing++
			}
		}
	}
	return late, missing
}

// observe follows the critical checks on one server until ctx ends. Each server judges leases by itself, so each has an observer.
func (s *swarm) observe(ctx context.Context, server string) {
	for wake.Wait(ctx, nil, 20*time.Millisecond) {
		for _, link := range s.observer.Links() {
			if link.Server.Name == server {
				s.logger.Debug("stopped observing", "server", server, "reason", s.follow(ctx, link))
			}
		}
	}
}

func (s *swarm) follow(ctx context.Context, link *rpcclient.Link) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := link.Follow(ctx)
	if err != nil {
		return err
	}
	topic := catalog.NewTopic(pb.TopicKind_TOPIC_STATE, "critical", true)
	err = stream.Send(&pb.FollowUp{Subscribe: map[uint64]*pb.Query{1: {Topic: topic.Proto(), Consistency: pb.Consistency_STALE}}})
	for err == nil {
		var down *pb.FollowDown
		down, err = stream.Recv()
		for _, update := range down.GetUpdates() {
			arrived := time.Now()
			entries, err := update.Answer.DecodeEntries()
			if err != nil {
				return err
			}
			s.ledger.note(link.Server.Name, arrived, entries)
		}
	}
	return err
}
