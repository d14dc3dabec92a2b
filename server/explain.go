package server

import (
	"context"
	"errors"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/lease"
	"github.com/muster-registry/muster/server/rpc"
)

// Explain answers a query for a service or a node with what led to each status. The leader answers if there
// is one. Otherwise this server does, since an outage is when an explanation is needed most.
func (s *service) Explain(ctx context.Context, query *pb.Query) (*pb.Explanation, error) {
	if kind := query.Topic.GetKind(); kind != pb.TopicKind_TOPIC_SERVICE && kind != pb.TopicKind_TOPIC_NODE {
		return nil, catalog.Invalidf("only a service or a node can be explained")
	}
	explanation, err := onLeader(ctx, s.Server, query.Relayed, func(*office) (*pb.Explanation, error) {
		return s.explain(ctx, query)
	}, func(ctx context.Context, leader *rpc.Link) (*pb.Explanation, error) {
		return leader.Explain(ctx, &pb.Query{Topic: query.Topic, Token: query.Token, Relayed: true})
	})
	if !errors.Is(err, rpc.ErrNotLeader) || query.Relayed {
		return explanation, err
	}
	if explanation, err := s.explain(ctx, query); !errors.Is(err, acl.ErrNotFound) {
		return explanation, err
	}
	return nil, err // only the leader may say that a token does not exist
}

func (s *Server) explain(ctx context.Context, query *pb.Query) (*pb.Explanation, error) {
	topic := catalog.NewTopic(query.Topic.Kind, query.Topic.Name, true)
	answer, err := s.fetch(ctx, &pb.Query{Topic: topic.Proto(), Token: query.Token}, 0)
	if err != nil {
		return nil, err
	}
	state := s.Catalog()
	who, err := s.authenticate(state, query.Token)
	if err != nil {
		return nil, err
	}
	explanation, nodes := &pb.Explanation{Answer: answer}, map[string]bool{}
	for _, entry := range answer.Entries {
		nodes[catalog.Fold(entry.Node.Name)] = true
		for _, check := range entry.Checks {
			explanation.Details = append(explanation.Details, s.detail(state, entry, check.Id))
		}
	}
	explanation.Withdrawals = s.withdrawals(state, who, topic)
	concerned := func(node, service string) bool {
		if topic.Kind == pb.TopicKind_TOPIC_SERVICE && service != "" {
			return catalog.Fold(service) == topic.Name
		}
		return nodes[catalog.Fold(node)]
	}
	explanation.Drains = visibleDrains(state, who, func(drain *pb.Drain) bool { return concerned(drain.Node, drain.ServiceName) })
	if s.inOffice() != nil {
		explanation.Stuck = s.refusals.list(func(stuck *pb.Stuck) bool {
			return concerned(stuck.Node, stuck.ServiceName) && who.MaySee(stuck.Node, stuck.ServiceName)
		})
	}
	return explanation, nil
}

// withdrawals lists the instances that a topic's answer leaves out on their agents' word.
func (s *Server) withdrawals(state *catalog.State, who *caller, topic catalog.Topic) (list []*pb.Withdrawal) {
	for _, key := range state.Keys(topic) {
		entry := state.Entry(topic, key)
		if entry.GetService() == nil || !who.MaySee(entry.Node.Name, entry.Service.Name) {
			continue
		}
		if why := s.leases.Withdrawal(entry.Node, entry.Service); why != lease.NotWithdrawn {
			list = append(list, &pb.Withdrawal{Node: entry.Node.Name, ServiceId: entry.Service.Id, Moved: why == lease.Moved})
		}
	}
	return list
}

func (s *Server) detail(state *catalog.State, entry *pb.Entry, checkID string) *pb.CheckDetail {
	node, stored := entry.Node, state.Check(entry.Node.Name, checkID)
	detail := &pb.CheckDetail{Entry: entry.Key, CheckId: checkID, History: state.History(node.Name, checkID)}
	if checkID == catalog.SerfCheckID {
		detail.GossipAlive = s.gossipSees(node)
	}
	if stored.GetType() != pb.CheckType_TTL || node.Holder == "" {
		return detail
	}
	s.leases.with(func(now time.Duration, table *lease.Table) {
		if lease.Needed(stored) {
			detail.Expiry = table.Verdict(now, node.Holder, stored).Expiry
		}
		detail.LastHeartbeat = max(table.LastHeartbeat(lease.Key{Holder: node.Holder, Check: checkID}), detail.Expiry.GetLastHeartbeat())
	})
	return detail
}
