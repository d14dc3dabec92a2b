package localstate

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// drains are this node's, as the best-informed server last told them. They are saved, so that a restart does not lift them.
type drains struct {
	byService map[string]*pb.Drain
	index     uint64 // of the catalog that they are from
}

func newDrains(list []*pb.Drain, index uint64) drains {
	d := drains{byService: make(map[string]*pb.Drain, len(list)), index: index}
	for _, drain := range list {
		d.byService[drain.ServiceId] = drain
	}
	return d
}

// takeDrains takes the drains from a server's status, unless that server is behind another.
func (s *State) takeDrains(status *pb.ClusterStatus) {
	leads := status.Leader == status.Server.GetId()
	if status.DrainsIndex == 0 || status.DrainsIndex < s.drains.index && !leads {
		return
	}
	s.drains = newDrains(status.Drains, status.DrainsIndex)
	same := func(a, b *pb.Drain) bool { return proto.Equal(a, b) }
	if s.closed || slices.EqualFunc(status.Drains, s.draftSettings.Drains, same) {
		return
	}
	s.draftSettings = proto.CloneOf(s.draftSettings)
	s.draftSettings.Drains = status.Drains
	s.pending.settings = true
	s.wakeWriter.Wake()
}

// Drained returns the checks that stand for the drains of the node and of a service on it.
func (s *State) Drained(service *pb.Service) (checks []CheckState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, target := range []*pb.Service{nil, service} {
		if drain := s.drains.byService[target.GetId()]; catalog.DrainApplies(drain, target) {
			check := catalog.DrainCheck(drain)
			check.Output = "Drained in the catalog; muster why gives the reason"
			checks = append(checks, CheckState{Check: check, Service: target})
		}
	}
	return checks
}
