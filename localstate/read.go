package localstate

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// CheckState is a check as it is now.
type CheckState struct {
	Check *pb.Check
	// Service is nil for a check of the node.
	Service *pb.Service
	// LastHeartbeat and ExpiresAt are zero unless the check is a TTL check that has had a heartbeat, or has a deadline.
	LastHeartbeat, ExpiresAt time.Time
}

// Changed is closed by the next change to a service, or to a check's status or output.
func (s *State) Changed() <-chan struct{} { return s.changed.Next() }

// Service returns a service, or nil. Like all records that a State returns, it must not be changed.
func (s *State) Service(id string) *pb.Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live.services[id].GetService()
}

// Services lists the services by ID.
func (s *State) Services() []*pb.Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	services := make([]*pb.Service, 0, len(s.live.services))
	for _, id := range slices.Sorted(maps.Keys(s.live.services)) {
		services = append(services, s.live.services[id].Service)
	}
	return services
}

// Checks lists the checks by ID.
func (s *State) Checks() []CheckState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkStates(slices.Sorted(maps.Keys(s.live.checks)))
}

// Health returns a service with the node's checks and its own. With no ID it returns only the
// node's checks, and for an unknown one nothing.
func (s *State) Health(serviceID string) (*pb.Service, []CheckState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids, service := s.live.checksOf(""), s.live.services[serviceID]
	if service != nil {
		ids = append(ids, s.live.checksOf(serviceID)...)
	} else if serviceID != "" {
		return nil, nil
	}
	return service.GetService(), s.checkStates(ids)
}

// Count returns the numbers of services and checks.
func (s *State) Count() (services, checks int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.live.services), len(s.live.checks)
}

// Stats are a State's figures at one moment.
type Stats struct {
	Services, Checks int
	// Pending and Refused count the items that wait for a server, and those that it turned down or whose heartbeats are refused.
	Pending, Refused int
	// SyncLag is how long the oldest pending item has waited.
	SyncLag time.Duration
	// Expiries counts the TTLs that have run out since the start.
	Expiries uint64
}

// Stats looks at every item.
func (s *State) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{Services: len(s.live.services), Checks: len(s.live.checks), Expiries: s.expiries}
	for _, it := range s.tracker.items {
		if it.refusal != "" || it.beatRefusal != "" {
			stats.Refused++
		} else if !it.waitingSince.IsZero() {
			stats.Pending, stats.SyncLag = stats.Pending+1, max(stats.SyncLag, time.Since(it.waitingSince))
		}
	}
	return stats
}

func (s *State) checkStates(ids []string) []CheckState {
	now, states := time.Now(), make([]CheckState, len(ids))
	for i, id := range ids {
		c := s.live.checks[id]
		r := s.current(c, now)
		states[i] = CheckState{Check: record(c.LocalCheck, r), Service: s.live.services[c.ServiceId].GetService()}
		if c.isTTL() && r.observed {
			states[i].LastHeartbeat = r.at
		}
		if c.isTTL() && (r.status != pb.Status_CRITICAL || r.expired) {
			states[i].ExpiresAt = r.deadline
		}
	}
	return states
}

// record is a check as the catalog holds it.
func record(def *pb.LocalCheck, r result) *pb.Check {
	return &pb.Check{
		Id: def.Id, Name: def.Name, ServiceId: def.ServiceId, Notes: def.Notes, Status: r.status, Output: r.output,
		Type: def.Definition.GetType(), Interval: def.Definition.GetInterval(), Timeout: def.Definition.GetTimeout(),
	}
}

// Settings returns what SaveSettings last saved.
func (s *State) Settings() *pb.LocalSettings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings
}

// SaveSettings saves a copy of the settings that edit has changed.
func (s *State) SaveSettings(ctx context.Context, edit func(*pb.LocalSettings)) error {
	s.mu.Lock()
	settings, g := proto.CloneOf(s.draftSettings), s.pending
	edit(settings)
	closed, same := s.closed, s.draftSettings == s.settings && proto.Equal(settings, s.settings)
	if !closed && !same {
		s.draftSettings, g.settings = settings, true
		s.wakeWriter.Wake()
	}
	s.mu.Unlock()
	switch {
	case same:
		return nil
	case closed:
		return ErrClosed
	}
	return g.wait(ctx)
}
