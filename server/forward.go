package server

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/admission"
	"github.com/muster-registry/muster/server/internal/consensus"
	"github.com/muster-registry/muster/server/internal/listener"
	"github.com/muster-registry/muster/server/internal/sessions"
)

// router decides where a call that needs the leader is served.
type router struct {
	node   *consensus.Node
	leader *leader
	peers  *rpcclient.Client
}

// relayable is a request that has a field named relayed.
type relayable interface {
	proto.Message
	GetRelayed() bool
}

// route runs local on the leader. A follower marks the request as relayed, and passes it to remote. A call is relayed
// once, and never queued: with no leader to take it, it goes back to the agent, which has the only queue.
func route[Request relayable, Reply any](ctx context.Context, r router, request Request,
	remote func(*rpcclient.Link, context.Context, Request, ...grpc.CallOption) (Reply, error), local func(*term) (Reply, error),
) (none Reply, err error) {
	if request.GetRelayed() {
		if err := listener.RequireServer(ctx); err != nil {
			return none, err
		}
	}
	for r.node.Elected() {
		begun := r.node.Changed()
		if t := r.leader.current(); t != nil {
			return local(t)
		}
		// After a start it has the whole log to apply first. Its status will tell the agents when to ask again.
		if !r.node.CaughtUp() || !wake.Wait(ctx, begun, 100*time.Millisecond) {
			return none, errkind.ErrNotLeader
		}
	}

	leader := r.node.Leader()
	link := r.peers.LinkTo(leader.ID)
	if request.GetRelayed() || link == nil || leader.ID == r.node.ID() {
		return none, errkind.ErrNotLeader
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leader.Lasts, cancel)()
	message := request.ProtoReflect()
	message.Set(message.Descriptor().Fields().ByName("relayed"), protoreflect.ValueOfBool(true))
	return remote(link, ctx, request)
}

// peerLinks lists the open links to the other servers.
func (r router) peerLinks() []*rpcclient.Link {
	return slices.DeleteFunc(r.peers.Links(), func(link *rpcclient.Link) bool { return link.Server.Id == r.node.ID() })
}

// isolated reports whether this server has peers, and hears none of them.
func (r router) isolated() bool {
	return len(r.node.Servers()) > 1 && !slices.ContainsFunc(r.peerLinks(), func(link *rpcclient.Link) bool { return !link.Suspect() })
}

// admittingPeers lists the servers that may have a secret to give. A leader makes its own.
func (r router) admittingPeers() (peers []admission.Peer) {
	if r.node.Elected() {
		return nil
	}
	for _, link := range r.peerLinks() {
		peers = append(peers, link)
	}
	return peers
}

// sessionPeer is nil for a server to which there is no link.
func (r router) sessionPeer(id string) sessions.Peer {
	if link := r.peers.LinkTo(id); link != nil {
		return link
	}
	return nil
}
