package server

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// MemberStatus is what gossip thinks of a node.
type MemberStatus int

// A node that gossip does not know counts as Failed.
const (
	Failed MemberStatus = iota
	Alive
	Left
)

// Member is a node in the gossip pool.
type Member struct {
	ID, Name string
	Status   MemberStatus
	// Address is where it gossips.
	Address netip.AddrPort
	// ServerPort is 0 unless it is a server.
	ServerPort      uint16
	Bootstrap       bool
	BootstrapExpect int
}

// ServerAddress is where a server takes Raft and RPC connections.
func (m Member) ServerAddress() netip.AddrPort {
	return netip.AddrPortFrom(m.Address.Addr(), m.ServerPort)
}

type members struct {
	byName  map[string]Member // folded
	servers []Member
}

// SetMembers tells the server of the gossip pool, whenever that changes.
func (s *Server) SetMembers(list []Member) {
	next := &members{byName: make(map[string]Member, len(list))}
	for _, member := range list {
		// A renamed node is listed twice for a while, and the living one counts.
		if name := catalog.Fold(member.Name); next.byName[name].Status != Alive {
			next.byName[name] = member
		}
		if member.ServerPort != 0 {
			next.servers = append(next.servers, member)
		}
	}
	s.members.Store(next)
	s.membersChanged.Wake()
	s.bulletin.outdated.Wake()
}

// server returns what gossip has on the server with an ID at an address. Any member can claim an ID, so that alone is not enough.
func (m *members) server(id, address string) (found Member) {
	for _, member := range m.servers {
		if member.ID == id && member.ServerAddress().String() == address && found.Status != Alive {
			found = member
		}
	}
	return found
}

// find returns the member that is this very node, and not just one of its name.
func (m *members) find(node *pb.Node) Member {
	if member := m.byName[catalog.Fold(node.Name)]; member.ID == node.Id {
		return member
	}
	return Member{}
}

func (m *members) status(node *pb.Node) MemberStatus { return m.find(node).Status }

// describe gives a member of Raft as it is linked to or, failing that, as Raft has it. Gossip only adds its names.
func (s *Server) describe(server raft.Server) (*pb.Peer, MemberStatus) {
	peer := &pb.Peer{Id: string(server.ID), Address: string(server.Address), Voter: server.Suffrage == raft.Voter}
	if peer.Id == s.options.ID {
		peer.Address = s.options.Address.String()
	} else if link := s.options.Peers.LinkTo(peer.Id); link != nil {
		linked := link.News().Server
		peer.Name, peer.Address, peer.GossipAddress = linked.Name, linked.Address, linked.GossipAddress
	}
	member := s.members.Load().server(peer.Id, peer.Address)
	if member.ID != "" {
		peer.Name, peer.GossipAddress = cmp.Or(peer.Name, member.Name), cmp.Or(peer.GossipAddress, member.Address.String())
	}
	return peer, member.Status
}

// inRaft reports whether Raft's configuration has a server.
func (s *Server) inRaft(id string) bool {
	return slices.ContainsFunc(configuration(s.raft), func(server raft.Server) bool { return string(server.ID) == id })
}

// formCluster bootstraps Raft once BootstrapExpect servers know each other, unless one of them is in a cluster already.
func (s *Server) formCluster(ctx context.Context) {
	for s.options.BootstrapExpect > 0 && len(s.raftServers()) == 0 && wake.Wait(ctx, nil, 25*time.Millisecond) {
		founders, err := s.founders(ctx)
		if err == nil && founders != nil {
			s.logger.Info("forming the cluster", "servers", len(founders))
			err = s.raft.BootstrapCluster(raft.Configuration{Servers: founders}).Error()
		}
		if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			s.logger.Error("cannot form the cluster", "error", err)
			wake.Wait(ctx, s.membersChanged.Next(), 10*time.Second)
		}
	}
}

// founders returns nil while it is not, or no longer, this server's turn to form the cluster.
func (s *Server) founders(ctx context.Context) ([]raft.Server, error) {
	var founders []raft.Server
	for _, member := range s.members.Load().servers {
		switch {
		case member.Status != Alive, slices.ContainsFunc(founders, func(founder raft.Server) bool { return string(founder.ID) == member.ID }):
		case member.Bootstrap:
			return nil, nil // it leads by itself, and will add this server
		case member.BootstrapExpect != 0 && member.BootstrapExpect != s.options.BootstrapExpect:
			return nil, catalog.Invalidf("server %s has bootstrap_expect %d and this one %d; they must agree", member.Name, member.BootstrapExpect, s.options.BootstrapExpect)
		default:
			founders = append(founders, raft.Server{ID: raft.ServerID(member.ID), Address: raft.ServerAddress(member.ServerAddress().String())})
		}
	}
	if len(founders) < s.options.BootstrapExpect {
		return nil, nil
	}
	for _, founder := range founders {
		if pong := s.ping(ctx, string(founder.ID)); pong == nil || pong.Bootstrapped {
			return nil, nil
		}
	}
	return founders, nil
}
