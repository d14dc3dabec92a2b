package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/logs"
	"github.com/muster-registry/muster/server/internal/serverauth"
	"github.com/muster-registry/muster/server/rpc"
)

// A server is removed as dead only when gossip has lost it, and it has not answered the leader for deadAfter.
const deadAfter = 3 * time.Second

// pilot keeps Raft's members during one term as leader. It implements autopilot.ApplicationIntegration.
// Gossip only says where to look: whoever holds its key can make it say anything.
type pilot struct {
	*Server
	autopilot     *autopilot.Autopilot
	levelObstacle atomic.Pointer[error]

	mu          sync.Mutex
	silentSince map[raft.ServerID]time.Time
}

func (s *Server) newPilot() *pilot {
	p := &pilot{Server: s}
	p.autopilot = autopilot.New(s.raft, p, autopilot.WithLogger(logs.Hclog(s.logger.With("part", "autopilot"))),
		autopilot.WithUpdateInterval(500*time.Millisecond), autopilot.WithReconcileInterval(time.Second))
	return p
}

// run adds servers, removes those that leave, and raises the feature level. Autopilot promotes the stable and removes the dead.
func (p *pilot) run(ctx context.Context) {
	p.autopilot.Start(ctx)
	defer func() { <-p.autopilot.Stop() }()
	var complained time.Time
	for ctx.Err() == nil {
		gossipChanged, linksChanged := p.membersChanged.Next(), p.options.Peers.Changed()
		err := p.raiseLevel(ctx)
		if obstacle := err; errors.Is(obstacle, rpc.ErrLevel) {
			p.levelObstacle.Store(&obstacle)
			err = nil
		}
		err = errors.Join(err, p.reconcile(ctx))
		if err != nil && p.inOffice() != nil && time.Since(complained) > 10*time.Second {
			complained = time.Now()
			p.logger.Warn("cannot update Raft's members", "error", err)
		}
		select {
		case <-gossipChanged:
		case <-linksChanged:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

func (p *pilot) reconcile(ctx context.Context) (err error) {
	for _, link := range p.options.Peers.Links() {
		member := p.members.Load().server(link.Server.Id, link.Server.Address)
		switch {
		case member.Status == Alive:
			err = errors.Join(err, p.addServer(ctx, link, member))
		case member.ID != p.options.ID && p.inRaft(link.Server.Id) && p.ping(ctx, link.Server.Id).GetLeaving():
			p.logger.Info("removing a server that is leaving", "server", link.Server.Name)
			err = errors.Join(err, p.autopilot.RemoveServer(raft.ServerID(link.Server.Id)))
		}
	}
	return err
}

// addServer makes sure that Raft has a linked server, at its present address.
//
// Raft can change a follower's address in place, but does so in a data race with its replication. So one that has
// moved is removed and added again, when quorum allows. Until then the addressBook reaches it.
func (p *pilot) addServer(ctx context.Context, link *rpc.Link, member Member) error {
	server, peers := p.toAutopilot(link.Server, Alive), p.peerStates()
	i := slices.IndexFunc(peers, func(peer *pb.PeerState) bool { return peer.Id == member.ID })
	switch {
	case i >= 0 && peers[i].Address == string(server.Address):
		return nil
	case server.IsLeader:
		return p.autopilot.AddServer(server)
	case member.Bootstrap && p.options.Bootstrap:
		return fmt.Errorf("server %s is also in bootstrap mode, so it has a cluster of its own; only one may be", member.Name)
	case i < 0 && p.acl.Load().Enabled && !link.Proven():
		return fmt.Errorf("server %s may not join: %w", member.Name, serverauth.ErrUnproven)
	}
	switch pong := p.ping(ctx, member.ID); {
	case pong == nil:
		return fmt.Errorf("server %s does not answer at %s yet", member.Name, server.Address)
	case pong.Leaving:
		return nil
	case catalog.Level(pong.MaxLevel) < p.Catalog().Level:
		return fmt.Errorf("server %s may not join: it runs an earlier release than this cluster needs; upgrade it", member.Name)
	case i < 0:
		return p.autopilot.AddServer(server)
	}
	if err := p.removePeer(ctx, peers, member.ID); err != nil {
		return fmt.Errorf("record that server %s has moved: %w", member.Name, err)
	}
	if err := p.autopilot.AddServer(server); err != nil || !peers[i].Voter {
		return err
	}
	return p.raft.AddVoter(server.ID, server.Address, 0, rpc.Patience).Error()
}

func (p *pilot) toAutopilot(peer *pb.Peer, status MemberStatus) *autopilot.Server {
	statuses := [...]autopilot.NodeStatus{Alive: autopilot.NodeAlive, Failed: autopilot.NodeFailed, Left: autopilot.NodeLeft}
	return &autopilot.Server{
		ID: raft.ServerID(peer.Id), Name: peer.Name, Address: raft.ServerAddress(peer.Address),
		NodeStatus: statuses[status], RaftVersion: int(raft.ProtocolVersionMax),
		IsLeader: peer.Id == p.options.ID, NodeType: autopilot.NodeVoter,
	}
}

func (p *pilot) AutopilotConfig() *autopilot.Config { return &p.options.Autopilot }

func (p *pilot) NotifyState(*autopilot.State) {}

// KnownServers also lists, as failed, the members of Raft that gossip has not met since a restart.
// Autopilot would remove a server that is not listed at once, whatever MinQuorum says.
func (p *pilot) KnownServers() map[raft.ServerID]*autopilot.Server {
	known := map[raft.ServerID]*autopilot.Server{}
	for _, server := range p.raftServers() {
		known[server.ID] = p.toAutopilot(p.describe(server))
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
	p.noteSilence(stats)
	return stats
}

func (p *pilot) noteSilence(stats map[raft.ServerID]*autopilot.ServerStats) {
	p.mu.Lock()
	defer p.mu.Unlock()
	silent := map[raft.ServerID]time.Time{}
	for id, figures := range stats {
		if figures.LastTerm == 0 {
			silent[id] = cmp.Or(p.silentSince[id], time.Now())
		}
	}
	p.silentSince = silent
}

func (p *pilot) dead(id raft.ServerID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	since, silent := p.silentSince[id]
	return silent && time.Since(since) >= deadAfter
}

func (p *pilot) RemoveFailedServer(server *autopilot.Server) {
	if !p.dead(server.ID) || p.options.Peers.LinkTo(string(server.ID)) != nil {
		return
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
