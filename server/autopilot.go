package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/logs"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/rpc"
)

func (s *Server) newPilot() *pilot {
	p := &pilot{Server: s}
	p.autopilot = autopilot.New(s.raft, p, autopilot.WithLogger(logs.Hclog(s.logger.With("part", "autopilot"))),
		autopilot.WithUpdateInterval(500*time.Millisecond), autopilot.WithReconcileInterval(time.Second))
	return p
}

// run keeps Raft's members in step with gossip while this server leads. Autopilot promotes the stable and removes the dead.
func (p *pilot) run(ctx context.Context) {
	p.autopilot.Start(ctx)
	defer func() { <-p.autopilot.Stop() }()
	for ctx.Err() == nil {
		changed := p.membersChanged.Next()
		if err := p.reconcile(ctx); err != nil && p.inOffice() != nil {
			p.logger.Warn("cannot update Raft's members", "error", err)
		}
		wake.Wait(ctx, changed, 5*time.Second)
	}
}

// pilot implements autopilot.ApplicationIntegration.
type pilot struct {
	*Server
	autopilot *autopilot.Autopilot
}

func (p *pilot) reconcile(ctx context.Context) (err error) {
	for id, member := range p.members.Load().servers {
		switch {
		case member.Status == Left && id != p.options.ID:
			err = errors.Join(err, p.autopilot.RemoveServer(raft.ServerID(id)))
		case member.Status != Alive:
		case member.Bootstrap && p.options.Bootstrap && id != p.options.ID:
			err = errors.Join(err, fmt.Errorf("server %s is also in bootstrap mode, so it has a cluster of its own; only one may be", member.Name))
		default:
			err = errors.Join(err, p.admit(ctx, member))
		}
	}
	return err
}

// admit makes sure that Raft has a living server, at its present address.
//
// Raft can change a follower's address in place, but does so in a data race with its replication. So one that has
// moved is removed and added again, when quorum allows. Until then the addressBook reaches it.
func (p *pilot) admit(ctx context.Context, member Member) error {
	server, peers := p.describe(member), p.peerStates()
	i := slices.IndexFunc(peers, func(peer *pb.PeerState) bool { return peer.Id == member.ID })
	if i < 0 || peers[i].Address == string(server.Address) || server.IsLeader {
		return p.autopilot.AddServer(server)
	}
	if p.ping(ctx, member.ID) == nil {
		return fmt.Errorf("server %s has moved to %s, and does not answer there yet", member.Name, server.Address)
	}
	if err := p.removePeer(ctx, peers, member.ID); err != nil {
		return fmt.Errorf("record that server %s has moved: %w", member.Name, err)
	}
	if err := p.autopilot.AddServer(server); err != nil || !peers[i].Voter {
		return err
	}
	return p.raft.AddVoter(server.ID, server.Address, 0, rpc.Patience).Error()
}

func (p *pilot) describe(member Member) *autopilot.Server {
	statuses := [...]autopilot.NodeStatus{Alive: autopilot.NodeAlive, Failed: autopilot.NodeFailed, Left: autopilot.NodeLeft}
	return &autopilot.Server{
		ID: raft.ServerID(member.ID), Name: member.Name, Address: raft.ServerAddress(member.ServerAddress().String()),
		NodeStatus: statuses[member.Status], RaftVersion: int(raft.ProtocolVersionMax),
		IsLeader: member.ID == p.options.ID, NodeType: autopilot.NodeVoter,
	}
}

func (p *pilot) AutopilotConfig() *autopilot.Config { return &p.options.Autopilot }

func (p *pilot) NotifyState(*autopilot.State) {}

// KnownServers also lists, as failed, the members of Raft that gossip has not met since a restart.
// Autopilot would remove a server that is not listed at once, whatever MinQuorum says.
func (p *pilot) KnownServers() map[raft.ServerID]*autopilot.Server {
	known, gossiped := map[raft.ServerID]*autopilot.Server{}, p.members.Load().servers
	for _, server := range p.raftServers() {
		known[server.ID] = &autopilot.Server{ID: server.ID, Address: server.Address, NodeStatus: autopilot.NodeFailed, NodeType: autopilot.NodeVoter}
		if member, found := gossiped[string(server.ID)]; found {
			known[server.ID] = p.describe(member)
		}
	}
	return known
}

func (p *pilot) FetchServerStats(ctx context.Context, servers map[raft.ServerID]*autopilot.Server) map[raft.ServerID]*autopilot.ServerStats {
	var mu sync.Mutex
	var pings sync.WaitGroup
	stats := map[raft.ServerID]*autopilot.ServerStats{}
	for id := range servers {
		pings.Go(func() {
			// Given no figures, autopilot keeps a silent server's last ones, and may give a dead server a vote.
			figures := &autopilot.ServerStats{LastContact: -1}
			if pong := p.ping(ctx, string(id)); pong != nil {
				figures = &autopilot.ServerStats{LastContact: time.Duration(pong.LastContact), LastTerm: pong.Term, LastIndex: pong.LastIndex}
			}
			mu.Lock()
			defer mu.Unlock()
			stats[id] = figures
		})
	}
	pings.Wait()
	return stats
}

func (p *pilot) RemoveFailedServer(server *autopilot.Server) {
	if p.options.Peers.LinkTo(string(server.ID)) != nil {
		return // gossip is behind: the server answers
	}
	// Autopilot counts a replacement towards MinQuorum before it has a vote.
	voters := slices.DeleteFunc(p.raftServers(), func(peer raft.Server) bool { return peer.Suffrage != raft.Voter })
	if uint(len(voters)) <= p.options.Autopilot.MinQuorum && slices.ContainsFunc(voters, func(peer raft.Server) bool { return peer.ID == server.ID }) {
		return
	}
	p.logger.Warn("removing a dead server from Raft", "server", server.Name, "address", server.Address)
	if err := p.autopilot.RemoveServer(server.ID); err != nil {
		p.logger.Warn("cannot remove a dead server", "server", server.Name, "error", err)
	}
}
