package membership

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
)

// A server is removed as dead only when gossip has lost it, and it has not answered the leader for deadAfter.
const deadAfter = 3 * time.Second

// delegate implements autopilot.ApplicationIntegration.
type delegate struct {
	roster    *Roster
	autopilot *autopilot.Autopilot

	mu          sync.Mutex
	silentSince map[raft.ServerID]time.Time
}

func (r *Roster) toAutopilot(peer *pb.Peer, status member.Status) *autopilot.Server {
	statuses := [...]autopilot.NodeStatus{member.Alive: autopilot.NodeAlive, member.Failed: autopilot.NodeFailed, member.Left: autopilot.NodeLeft}
	return &autopilot.Server{
		ID: raft.ServerID(peer.Id), Name: peer.Name, Address: raft.ServerAddress(peer.Address),
		NodeStatus: statuses[status], RaftVersion: int(raft.ProtocolVersionMax),
		IsLeader: peer.Id == r.node.ID(), NodeType: autopilot.NodeVoter,
	}
}

func (d *delegate) AutopilotConfig() *autopilot.Config { return &d.roster.options.Autopilot }

func (d *delegate) NotifyState(*autopilot.State) {}

// KnownServers also lists, as failed, the members of Raft that gossip has not met since a restart.
// Autopilot would remove a server that is not listed at once, whatever MinQuorum says.
func (d *delegate) KnownServers() map[raft.ServerID]*autopilot.Server {
	known := map[raft.ServerID]*autopilot.Server{}
	for _, server := range d.roster.node.Servers() {
		known[server.ID] = d.roster.toAutopilot(d.roster.describe(server))
	}
	return known
}

func (d *delegate) FetchServerStats(ctx context.Context, servers map[raft.ServerID]*autopilot.Server) map[raft.ServerID]*autopilot.ServerStats {
	var mu sync.Mutex
	var pings sync.WaitGroup
	stats := map[raft.ServerID]*autopilot.ServerStats{}
	for id := range servers {
		pings.Go(func() {
			// Given no figures, autopilot keeps a silent server's last ones, and may give a dead server a vote.
			figures := &autopilot.ServerStats{LastContact: -1}
			if pong := d.roster.peers.Ping(ctx, string(id)); pong != nil {
				figures = &autopilot.ServerStats{LastContact: time.Duration(pong.LastContact), LastTerm: pong.Term, LastIndex: pong.LastIndex}
			}
			mu.Lock()
			defer mu.Unlock()
			stats[id] = figures
		})
	}
	pings.Wait()
	d.noteSilence(stats)
	return stats
}

func (d *delegate) noteSilence(stats map[raft.ServerID]*autopilot.ServerStats) {
	d.mu.Lock()
	defer d.mu.Unlock()
	silent := map[raft.ServerID]time.Time{}
	for id, figures := range stats {
		if figures.LastTerm == 0 {
			silent[id] = cmp.Or(d.silentSince[id], time.Now())
		}
	}
	d.silentSince = silent
}

func (d *delegate) dead(id raft.ServerID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	since, silent := d.silentSince[id]
	return silent && time.Since(since) >= deadAfter
}

func (d *delegate) RemoveFailedServer(server *autopilot.Server) {
	r := d.roster
	if !d.dead(server.ID) || r.peers.LinkTo(string(server.ID)) != nil {
		return
	}
	// Autopilot counts a replacement towards MinQuorum before it has a vote.
	voters := slices.DeleteFunc(r.node.Servers(), func(peer raft.Server) bool { return peer.Suffrage != raft.Voter })
	votes := slices.ContainsFunc(voters, func(peer raft.Server) bool { return peer.ID == server.ID })
	if votes && uint(len(voters)) <= r.options.Autopilot.MinQuorum {
		return
	}
	r.logger.Warn("removing a dead server from Raft", "server", server.Name, "address", server.Address)
	if err := d.autopilot.RemoveServer(server.ID); err != nil {
		r.logger.Warn("cannot remove a dead server", "server", server.Name, "error", err)
	}
}
