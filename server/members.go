package server

import (
	"context"
	"errors"
	"net/netip"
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
	servers map[string]Member // by ID
}

// SetMembers tells the server of the gossip pool, whenever that changes.
func (s *Server) SetMembers(list []Member) {
	next := &members{byName: make(map[string]Member, len(list)), servers: map[string]Member{}}
	for _, member := range list {
		// A renamed node is listed twice for a while, and the living one counts.
		if name := catalog.Fold(member.Name); next.byName[name].Status != Alive {
			next.byName[name] = member
		}
		if member.ServerPort != 0 && next.servers[member.ID].Status != Alive {
			next.servers[member.ID] = member
		}
	}
	s.members.Store(next)
	s.membersChanged.Wake()
	s.bulletin.outdated.Wake()
}

// find returns the member that is this very node, and not just one of its name.
func (m *members) find(node *pb.Node) Member {
	if member := m.byName[catalog.Fold(node.Name)]; member.ID == node.Id {
		return member
	}
	return Member{}
}

func (m *members) status(node *pb.Node) MemberStatus { return m.find(node).Status }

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
	for id, member := range s.members.Load().servers {
		switch {
		case member.Status != Alive:
		case member.Bootstrap:
			return nil, nil // it leads by itself, and will add this server
		case member.BootstrapExpect != 0 && member.BootstrapExpect != s.options.BootstrapExpect:
			return nil, catalog.Invalidf("server %s has bootstrap_expect %d and this one %d; they must agree", member.Name, member.BootstrapExpect, s.options.BootstrapExpect)
		default:
			founders = append(founders, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(member.ServerAddress().String())})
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
