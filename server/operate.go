package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/rpc"
)

// Operate shows or changes Raft's members, or lists the drains.
func (s *service) Operate(ctx context.Context, request *pb.OperatorRequest) (*pb.OperatorReply, error) {
	if request.Operation == pb.Operation_LIST_PEERS && !request.Relayed {
		// Without quorum a restarted server may not even know the tokens, but with ACLs off it can still answer.
		if s.ready.Load() || !s.acl.Load().Enabled {
			if reply, err := s.operate(ctx, nil, request); !errors.Is(err, acl.ErrNotFound) {
				return reply, err
			}
		}
	}
	return onLeader(ctx, s.Server, request.Relayed, func(o *office) (*pb.OperatorReply, error) {
		return s.operate(ctx, o, request)
	}, func(ctx context.Context, leader *rpc.Link) (*pb.OperatorReply, error) {
		request.Relayed = true
		// A transfer ends the leadership that this call was relayed under, and must still be answered.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rpc.Patience)
		defer cancel()
		return leader.Operate(ctx, request)
	})
}

func (s *Server) operate(ctx context.Context, o *office, request *pb.OperatorRequest) (*pb.OperatorReply, error) {
	state := s.Catalog()
	who, err := s.authenticate(state, request.Token)
	if err != nil {
		return nil, err
	}
	reply := &pb.OperatorReply{Index: state.Index}
	if request.Operation == pb.Operation_LIST_DRAINS {
		reply.Drains = visibleDrains(state, who, func(*pb.Drain) bool { return true })
		return reply, nil
	}
	if request.Operation == pb.Operation_ADMIT_PEER {
		// A server can read every token.
		if err := who.Require(acl.ACL, "", acl.Write); err != nil {
			return nil, err
		}
		return reply, s.admitPeer(ctx, request.Server)
	}
	access := acl.Write
	if request.Operation == pb.Operation_LIST_PEERS || request.Operation == pb.Operation_PEER_HEALTH {
		access = acl.Read
	}
	if err := who.Require(acl.Operator, "", access); err != nil {
		return nil, err
	}

	switch reply.Peers = s.peerStates(); request.Operation {
	case pb.Operation_LIST_PEERS:
	case pb.Operation_PEER_HEALTH:
		err = o.pilot.addHealth(reply)
	case pb.Operation_REMOVE_PEER:
		err = s.removePeer(ctx, reply.Peers, request.Server)
	case pb.Operation_TRANSFER_LEADER:
		err = s.transferLeader(ctx, reply.Peers, request.Server)
	default:
		err = catalog.Invalidf("this server does not know that operation")
	}
	return reply, err
}

func (s *Server) peerStates() (peers []*pb.PeerState) {
	_, leader := s.raft.LeaderWithID()
	for _, server := range s.raftServers() {
		described, _ := s.describe(server)
		peers = append(peers, &pb.PeerState{
			Id: string(server.ID), Name: described.Name, Address: string(server.Address),
			Leader: server.ID == leader, Voter: server.Suffrage == raft.Voter,
		})
	}
	return peers
}

func (p *pilot) addHealth(reply *pb.OperatorReply) error {
	state := p.autopilot.GetState()
	if state == nil || len(state.Servers) == 0 {
		return fmt.Errorf("%w for long enough to know the servers' health", rpc.ErrNotLeader)
	}
	reply.Healthy, reply.FailureTolerance = state.Healthy, uint32(state.FailureTolerance)
	for _, peer := range reply.Peers {
		if known := state.Servers[raft.ServerID(peer.Id)]; known != nil {
			peer.GossipStatus, peer.Healthy, peer.StableSince = string(known.Server.NodeStatus), known.Health.Healthy, known.Health.StableSince.UnixNano()
			peer.LastContact, peer.LastTerm, peer.LastIndex = int64(known.Stats.LastContact), known.Stats.LastTerm, known.Stats.LastIndex
		}
	}
	return nil
}

func findPeer(peers []*pb.PeerState, which string) (*pb.PeerState, error) {
	for _, peer := range peers {
		if which != "" && (peer.Id == which || peer.Address == which || peer.Name == which) {
			return peer, nil
		}
	}
	return nil, fmt.Errorf("%w: no server in Raft has the ID, address or name %.64q", rpc.ErrNotFound, which)
}

// removePeer refuses to leave voters of whom no majority answers.
func (s *Server) removePeer(ctx context.Context, peers []*pb.PeerState, which string) error {
	gone, err := findPeer(peers, which)
	if err != nil {
		return err
	}
	if gone.Leader {
		return catalog.Invalidf("server %s is the leader; transfer the leadership first, or have it leave", gone.Address)
	}
	voters, answering := 0, 0
	for _, peer := range peers {
		if !peer.Voter || peer == gone {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		if voters++; s.termOf(asking, raft.ServerID(peer.Id)) != 0 {
			answering++
		}
		cancel()
	}
	if answering <= voters/2 {
		return catalog.Invalidf("only %d of the other %d voters answer, so removing %s would lose quorum; remove a dead server first", answering, voters, gone.Address)
	}
	s.logger.Warn("removing a server from Raft", "server", gone.Name, "address", gone.Address)
	return s.raft.RemoveServer(raft.ServerID(gone.Id), 0, rpc.Patience).Error()
}

func (s *Server) transferLeader(ctx context.Context, peers []*pb.PeerState, which string) error {
	if which == "" {
		return s.handOver(ctx)
	}
	to, err := findPeer(peers, which)
	switch {
	case err != nil || to.Leader:
		return err
	case !to.Voter:
		return catalog.Invalidf("server %s is not a voter yet", to.Address)
	}
	return s.raft.LeadershipTransferToServer(raft.ServerID(to.Id), raft.ServerAddress(to.Address)).Error()
}
