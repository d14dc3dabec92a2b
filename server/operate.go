package server

import (
	"context"
	"errors"

	"google.golang.org/grpc"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/server/internal/auth"
)

// Operate shows or changes Raft's members, or lists the drains.
func (h *handlers) Operate(ctx context.Context, request *pb.OperatorRequest) (*pb.OperatorReply, error) {
	// Without quorum a restarted server may not even know the tokens, but with ACLs off it can still list its peers.
	if request.Operation == pb.Operation_LIST_PEERS && !request.Relayed && (h.node.CaughtUp() || !h.auth.Enabled()) {
		reply, err := h.operate(ctx, nil, request)
		if !errors.Is(err, acl.ErrNotFound) {
			return reply, err
		}
	}
	relay := func(leader *rpcclient.Link, ctx context.Context, request *pb.OperatorRequest, _ ...grpc.CallOption) (*pb.OperatorReply, error) {
		// A transfer ends the leadership that this call was relayed under, and must still be answered.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rpc.Patience)
		defer cancel()
		return leader.Operate(ctx, request)
	}
	return route(ctx, h.router, request, relay, func(t *term) (*pb.OperatorReply, error) { return h.operate(ctx, t, request) })
}

func mayOperate(who *auth.Caller, operation pb.Operation) error {
	switch operation {
	case pb.Operation_LIST_DRAINS:
		return nil // the list is filtered
	case pb.Operation_LIST_PEERS, pb.Operation_PEER_HEALTH:
		return who.Require(acl.Operator, "", acl.Read)
	case pb.Operation_ADMIT_PEER:
		return who.Require(acl.ACL, "", acl.Write) // a server can read every token
	default:
		return who.Require(acl.Operator, "", acl.Write)
	}
}

func (h *handlers) operate(ctx context.Context, t *term, request *pb.OperatorRequest) (*pb.OperatorReply, error) {
	state := h.catalog.State()
	who, err := h.auth.Authenticate(state, request.Token)
	if err != nil {
		return nil, err
	}
	if err := mayOperate(who, request.Operation); err != nil {
		return nil, err
	}
	reply := &pb.OperatorReply{}
	switch request.Operation {
	case pb.Operation_LIST_DRAINS:
		reply.Drains = who.VisibleDrains(state, func(*pb.Drain) bool { return true })
	case pb.Operation_LIST_PEERS:
		reply.Peers = h.roster.List()
	case pb.Operation_PEER_HEALTH:
		reply, err = t.members.Health()
	case pb.Operation_REMOVE_PEER:
		err = h.roster.Remove(ctx, request.Server)
	case pb.Operation_TRANSFER_LEADER:
		err = h.roster.TransferLeader(ctx, request.Server)
	case pb.Operation_ADMIT_PEER:
		err = h.leader.granter.Admit(ctx, request.Server, h.gossip.Servers())
		if err == nil {
			h.logger.Warn("an operator has admitted a server", "address", request.Server, "token", who.Accessor())
		}
	default:
		err = errkind.Invalidf("this server does not know that operation")
	}
	if err != nil {
		return nil, err
	}
	reply.Index = state.Index
	return reply, nil
}
