package feed

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

// source makes a topic's entries at one moment: the catalog's, with the leases' word put into them.
type source struct {
	judge Judge
	topic catalog.Topic
	state *catalog.State
	now   time.Duration

	withdrawn map[string][]*pb.Service // by name; nil until the topic of names needs it
}

// dependence is what an entry owes to leases.
type dependence struct {
	// deadline is the earliest of its checks' leases.
	deadline time.Duration
	// agent is set if the entry shows that agent's node as alive, on a lease that lasts at least until nodeDeadline.
	agent        pb.AgentID
	nodeDeadline time.Duration
	// overlaid says that it differs from the catalog's.
	overlaid bool
}

var (
	independent = dependence{deadline: noDeadline}
	undecided   = dependence{deadline: unknown}
)

// entry returns nil if the topic has none under that key.
func (s *source) entry(key string) (*pb.Entry, dependence) {
	if s.topic.Kind == pb.TopicKind_TOPIC_NAMES {
		without := s.withdrawnByName()[key]
		return s.state.NameEntry(key, without), dependence{deadline: noDeadline, overlaid: len(without) > 0}
	}
	entry := s.state.Entry(s.topic, key)
	switch {
	case entry.GetNode().GetHolder() == "":
		return entry, independent
	case entry.Service != nil && s.judge.Withdrawal(entry.Node, entry.Service) != lease.NotWithdrawn:
		return nil, dependence{deadline: noDeadline, overlaid: true}
	case !s.topic.Health:
		return entry, independent
	}
	return entry, s.judgeChecks(entry)
}

func (s *source) withdrawnByName() map[string][]*pb.Service {
	if s.withdrawn != nil {
		return s.withdrawn
	}
	s.withdrawn = map[string][]*pb.Service{}
	seen := map[catalog.InstanceRef]bool{}
	for _, change := range s.judge.MaybeWithdrawn() {
		node := s.state.NodeOf(change.Agent)
		for place := range s.state.InstancesOf(change.Agent, change.Item) {
			service := s.state.Service(place.Node, place.ServiceID)
			if service != nil && !seen[place] && s.judge.Withdrawal(node, service) != lease.NotWithdrawn {
				seen[place] = true
				s.withdrawn[service.Name] = append(s.withdrawn[service.Name], service)
			}
		}
	}
	return s.withdrawn
}

// judgeChecks replaces the checks of an entry on an agent's node with what may be said of them.
func (s *source) judgeChecks(entry *pb.Entry) dependence {
	agent := entry.Node.AgentID()
	node := s.judge.NodeVerdict(s.now-judgingTime, agent)
	if node.Unknown {
		return undecided
	}
	failed := node.Status == pb.Status_CRITICAL
	depends := s.judgeTTLs(entry, failed)
	if depends == undecided {
		return undecided
	}

	serviceID := entry.Service.GetId()
	worse := s.worsen(entry, serviceID)
	if serviceID != "" && s.topic.RepeatsNodeChecks() {
		worse = s.worsen(entry, "") || worse
	}
	recorded := s.state.SyncState(agent).GetFailedAt() != 0
	depends.overlaid = depends.overlaid || worse || failed != recorded

	shown := catalog.OnFailedNode
	if !failed {
		shown = catalog.OnLivingNode
		depends.agent, depends.nodeDeadline = agent, node.Deadline
	}
	for i, check := range entry.Checks {
		entry.Checks[i] = shown(check)
	}
	return depends
}

// judgeTTLs applies the leases of an entry's TTL checks. On a failed node none can pass, so none is waited for.
func (s *source) judgeTTLs(entry *pb.Entry, nodeFailed bool) dependence {
	depends := independent
	for i, check := range entry.Checks {
		if !lease.Needed(check) {
			continue
		}
		verdict := s.judge.Verdict(s.now, entry.Node.AgentID(), check)
		if verdict.Unknown {
			verdict = s.judge.Verdict(s.now-judgingTime, entry.Node.AgentID(), check)
		}
		switch {
		case nodeFailed && verdict.Status != pb.Status_CRITICAL:
			continue
		case verdict.Unknown:
			return undecided
		case verdict.Status != pb.Status_CRITICAL:
			depends.deadline = min(depends.deadline, verdict.Deadline)
		}
		if verdict.Status != check.Status || check.Expiry != nil {
			depends.overlaid = depends.overlaid || verdict.Expiry == nil || verdict.Expiry != check.Expiry
			entry.Checks[i] = catalog.WithStatus(check, verdict.Status, outputOf(verdict))
		}
	}
	return depends
}

func outputOf(verdict lease.Verdict) string {
	expiry := verdict.Expiry
	if expiry == nil {
		return verdict.Output
	}
	last := "no server has had a heartbeat since it started"
	if expiry.LastHeartbeat != 0 {
		last = "last heartbeat at " + lease.Timestamp(time.Unix(0, expiry.LastHeartbeat))
	}
	return fmt.Sprintf("TTL expired: %s; expired by server %s, which did not hear from the agent", last, expiry.Server)
}

// worsen shows the unsynced bad news of a service's checks or, with no ID, of the node's. It reports whether there was any.
func (s *source) worsen(entry *pb.Entry, serviceID string) (worse bool) {
	for _, failing := range s.judge.Failing(entry.Node.AgentID(), serviceID) {
		at := slices.IndexFunc(entry.Checks, func(c *pb.Check) bool { return c.Id == failing.ID && c.ServiceId == serviceID })
		if at >= 0 && entry.Checks[at].Status >= failing.Status {
			continue
		}
		worse = true
		output := fmt.Sprintf("Its agent has this check as %s; the details have not reached the catalog", failing.Status.Word())
		if at >= 0 {
			entry.Checks[at] = catalog.WithStatus(entry.Checks[at], failing.Status, output)
			continue
		}
		check := &pb.Check{Id: failing.ID, Name: failing.ID, ServiceId: serviceID, Status: failing.Status, Output: output}
		if failing.Maintenance {
			check.Type = pb.CheckType_MAINTENANCE
		}
		entry.Checks = append(entry.Checks, check)
	}
	return worse
}
