package server

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/rpc"
)

// maxRegistrationChecks bounds one registration past the agents.
const maxRegistrationChecks = 1024

// Write makes a change that is not an agent's own.
func (s *service) Write(ctx context.Context, request *pb.WriteRequest) (*pb.WriteReply, error) {
	s.writes.Add(1)
	defer s.writes.Add(-1)
	if s.retiring.Load() {
		return nil, fmt.Errorf("%w: it is stopping", rpc.ErrNotLeader)
	}
	return onLeader(ctx, s.Server, request.Relayed, func(*office) (*pb.WriteReply, error) {
		return s.write(ctx, request)
	}, func(ctx context.Context, leader *rpc.Link) (*pb.WriteReply, error) {
		if err := leader.Confirm(ctx); err != nil {
			return nil, fmt.Errorf("%w, and cannot reach the one that is: %s", rpc.ErrNotLeader, err.Error())
		}
		request.Relayed = true
		return leader.Write(ctx, request)
	})
}

func (s *Server) write(ctx context.Context, request *pb.WriteRequest) (*pb.WriteReply, error) {
	state := s.Catalog()
	if write := request.GetAcl(); write != nil {
		records, err := s.writeACL(state, request.Token, write)
		return &pb.WriteReply{Records: records}, err
	}
	who, err := s.authenticate(state, request.Token)
	if err != nil {
		return nil, err
	}
	switch write := request.Write.(type) {
	case *pb.WriteRequest_Register:
		err = s.register(state, who, write.Register)
	case *pb.WriteRequest_Deregister:
		err = s.deregister(state, who, write.Deregister)
	case *pb.WriteRequest_ForceLeave:
		err = s.forceLeave(ctx, state, who, write.ForceLeave)
	case *pb.WriteRequest_Drain:
		drain, err := s.drain(state, who, write.Drain)
		return &pb.WriteReply{Drain: drain}, err
	default:
		err = catalog.Invalidf("this server does not know that kind of write")
	}
	return &pb.WriteReply{}, err
}

func (s *Server) register(state *catalog.State, who *caller, r *pb.Registration) error {
	if err := validRegistration(r); err != nil {
		return err
	}
	if err := cmp.Or(mayRegister(state, who, r), state.CheckRegistration(r)); err != nil {
		return err
	}
	if state.ItemCount(r.Node.Name) >= catalog.MaxItemsPerNode && state.Service(r.Node.Name, r.Service.GetId()) == nil {
		return catalog.Invalidf("node %q has reached the limit of %d services and checks", r.Node.Name, catalog.MaxItemsPerNode)
	}
	return s.propose(&pb.Command{Change: &pb.Command_Register{Register: r}})
}

func validRegistration(r *pb.Registration) error {
	if err := catalog.ValidateNode(r.Node); err != nil {
		return err
	}
	if r.Service != nil {
		r.Service.AgentTags = nil
		if err := catalog.ValidateService(r.Service); err != nil {
			return err
		}
	}
	if len(r.Checks) > maxRegistrationChecks {
		return catalog.Invalidf("Checks has %d entries; the limit is %d", len(r.Checks), maxRegistrationChecks)
	}
	for _, check := range r.Checks {
		check.Expiry, check.LeaseFloor = nil, 0
		if err := catalog.ValidateCheck(check); err != nil {
			return err
		}
		// An older agent lets this through.
		if check.Type == pb.CheckType_TTL || check.Definition.GetTtl() != 0 {
			return catalog.Invalidf("check %.128q: an external check cannot have a TTL, since nothing would expire it; "+
				"register it with an agent, or leave out the TTL and its Type and write each status yourself", check.Id)
		}
	}
	return nil
}

// mayRegister requires write on everything that the registration changes or takes something from.
func mayRegister(state *catalog.State, who *caller, r *pb.Registration) error {
	name := r.Node.GetName()
	var written []*pb.Service // nil stands for the node
	if old := state.Node(name); old == nil || !r.SkipNodeUpdate && changesNode(old, r.Node) {
		written = append(written, nil)
	}
	if r.Service != nil {
		written = append(written, r.Service, cmp.Or(state.Service(name, r.Service.Id), r.Service))
	}
	for _, check := range r.Checks {
		if r.Service == nil || check.ServiceId != r.Service.Id {
			written = append(written, state.Service(name, check.ServiceId))
		}
		if old := state.Check(name, check.Id); old != nil {
			written = append(written, state.Service(name, old.ServiceId))
		}
	}
	if len(written) == 0 {
		written = append(written, nil) // even a write that changes nothing costs a Raft entry
	}
	for _, service := range written {
		if err := mayWrite(who, name, service); err != nil {
			return err
		}
	}
	return nil
}

func changesNode(old, given *pb.Node) bool {
	return catalog.HashNode(old) != catalog.HashNode(&pb.Node{
		Id: cmp.Or(given.Id, old.Id), Name: given.Name, Address: given.Address,
		TaggedAddresses: given.TaggedAddresses, Meta: given.Meta, ServerPort: old.ServerPort,
	})
}

func (s *Server) deregister(state *catalog.State, who *caller, d *pb.Deregistration) error {
	if d.Node == "" {
		return catalog.Invalidf("Node is missing")
	}
	if mayWrite(who, d.Node, nil) != nil {
		service := state.Service(d.Node, cmp.Or(d.ServiceId, state.Check(d.Node, d.CheckId).GetServiceId()))
		if err := mayWrite(who, d.Node, service); err != nil {
			return err
		}
	}
	if state.Node(d.Node) == nil {
		return nil
	}
	return s.propose(&pb.Command{Change: &pb.Command_Deregister{Deregister: d}})
}

// forceLeave leaves a node alone whose agent is still heard from. If gossip has it as left, it goes as soon as it is silent.
func (s *Server) forceLeave(ctx context.Context, state *catalog.State, who *caller, name string) error {
	if err := who.Require(acl.Operator, "", acl.Write); err != nil {
		return err
	}
	node := state.Node(name)
	removed, err := s.removeSilentPeer(ctx, name, node.GetId())
	switch {
	case err != nil:
		return err
	case node.GetHolder() == "" && !removed && s.members.Load().byName[catalog.Fold(name)].Name == "":
		return fmt.Errorf("%w: no agent is named %.64q", rpc.ErrNotFound, name)
	case node.GetHolder() == "":
		return nil
	}
	// Gossip may give up on a node just before it counts as silent. Once pruned, it would never be seen as left.
	waiting, cancel := context.WithTimeout(ctx, s.leases.silentAfter(node.Holder)+time.Second)
	defer cancel()
	for !s.leases.silent(node.Holder) {
		if s.members.Load().status(node) == Alive || !wake.Wait(waiting, nil, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
	return s.removeAgent(node)
}

// removeSilentPeer takes a server out of Raft, unless it answers or is not there. Gossip may have forgotten its name.
func (s *Server) removeSilentPeer(ctx context.Context, name, id string) (removed bool, err error) {
	peers := s.peerStates()
	for _, peer := range peers {
		named := peer.Id == id || catalog.Fold(peer.Name) == catalog.Fold(name)
		if named && !peer.Leader && s.ping(ctx, peer.Id) == nil {
			return true, s.removePeer(ctx, peers, peer.Id)
		}
	}
	return false, nil
}
