package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"
	"golang.org/x/time/rate"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/logs"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/serverauth"
)

// Admission is what a Manager needs to know of the servers' secret.
type Admission interface {
	// Guarded reports whether a server must prove the secret before it is added.
	Guarded() bool
	// Give hands the secret to the server at an address.
	Give(ctx context.Context, address string) error
}

// Manager keeps Raft's members during one term as leader.
type Manager struct {
	roster    *Roster
	admission Admission
	catalog   *catalog.Current
	autopilot *autopilot.Autopilot

	levelObstacle atomic.Pointer[error]
}

// NewManager returns a Manager that does nothing until Run.
func NewManager(roster *Roster, admission Admission, current *catalog.Current) *Manager {
	delegate := &delegate{roster: roster}
	delegate.autopilot = autopilot.New(roster.node.Raft(), delegate, autopilot.WithLogger(logs.Hclog(roster.logger.With("part", "autopilot"))),
		autopilot.WithUpdateInterval(500*time.Millisecond), autopilot.WithReconcileInterval(time.Second))
	return &Manager{roster: roster, admission: admission, catalog: current, autopilot: delegate.autopilot}
}

// Run adds servers, removes those that leave, and raises the feature level, until ctx ends.
// Autopilot promotes the stable and removes the dead.
func (m *Manager) Run(ctx context.Context) {
	m.autopilot.Start(ctx)
	defer func() { <-m.autopilot.Stop() }()
	warning := rate.Sometimes{Interval: 10 * time.Second}
	for r := m.roster; ctx.Err() == nil; {
		gossipChanged, linksChanged := r.gossip.Changed(), r.peers.Changed()
		// In one loop, so that no server of an earlier release is added while the level is raised.
		levelErr := m.raiseLevel(ctx)
		err := errors.Join(levelErr, m.reconcile(ctx))
		if err != nil && r.node.Term() != nil {
			warning.Do(func() { r.logger.Warn("cannot update Raft's members", "error", err) })
		}
		select {
		case <-gossipChanged:
		case <-linksChanged:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

func (m *Manager) reconcile(ctx context.Context) (err error) {
	r := m.roster
	for _, link := range r.peers.Links() {
		id := link.Server.Id
		gossiped := r.gossip.Server(id, link.Server.Address)
		switch {
		case gossiped.Status == member.Alive:
			err = errors.Join(err, m.add(ctx, link, gossiped))
		case id != r.node.ID() && r.node.Has(id) && r.peers.Ping(ctx, id).GetLeaving():
			r.logger.Info("removing a server that is leaving", "server", link.Server.Name)
			err = errors.Join(err, m.autopilot.RemoveServer(raft.ServerID(id)))
		}
	}
	return err
}

// add makes sure that Raft has a linked server, at its present address.
func (m *Manager) add(ctx context.Context, link *rpcclient.Link, gossiped member.Member) error {
	r := m.roster
	server, servers := r.toAutopilot(link.Server, member.Alive), r.node.Servers()
	level := m.catalog.State().Level
	i := slices.IndexFunc(servers, func(known raft.Server) bool { return known.ID == server.ID })
	switch {
	case i >= 0 && servers[i].Address == server.Address:
		return nil
	case server.IsLeader:
		return m.autopilot.AddServer(server)
	case gossiped.Bootstrap && r.options.Bootstrap:
		return fmt.Errorf("server %s is also in bootstrap mode, so it has a cluster of its own; only one may be", server.Name)
	case i < 0 && !link.Proven() && (m.admission.Guarded() || level >= catalog.LevelAdmission):
		return fmt.Errorf("server %s may not join: %w", server.Name, serverauth.ErrUnproven)
	}
	pong := r.peers.Ping(ctx, gossiped.ID)
	switch {
	case pong == nil:
		return fmt.Errorf("server %s does not answer at %s yet", server.Name, server.Address)
	case pong.Leaving:
		return nil
	case catalog.Level(pong.MaxLevel) < level:
		return fmt.Errorf("server %s may not join: it runs an earlier release than this cluster needs; upgrade it", server.Name)
	case i < 0:
		return m.autopilot.AddServer(server)
	}
	return m.move(ctx, server, servers[i].Suffrage == raft.Voter)
}

// move removes a server and adds it again, when quorum allows. Raft can change a follower's address in place, but
// does so in a data race with its replication. Until then, the transport reaches the server at its link's address.
func (m *Manager) move(ctx context.Context, server *autopilot.Server, voter bool) error {
	if err := m.roster.Remove(ctx, string(server.ID)); err != nil {
		return fmt.Errorf("record that server %s has moved: %w", server.Name, err)
	}
	if err := m.autopilot.AddServer(server); err != nil || !voter {
		return err
	}
	return m.roster.node.Raft().AddVoter(server.ID, server.Address, 0, rpc.Patience).Error()
}

// Health is the leader's opinion of each server.
func (m *Manager) Health() (*pb.OperatorReply, error) {
	state := m.autopilot.GetState()
	if state == nil || len(state.Servers) == 0 {
		return nil, fmt.Errorf("%w for long enough to know the servers' health", errkind.ErrNotLeader)
	}
	reply := &pb.OperatorReply{Peers: m.roster.List(), Healthy: state.Healthy, FailureTolerance: uint32(state.FailureTolerance)}
	for _, peer := range reply.Peers {
		if known := state.Servers[raft.ServerID(peer.Id)]; known != nil {
			peer.GossipStatus, peer.Healthy, peer.StableSince = string(known.Server.NodeStatus), known.Health.Healthy, known.Health.StableSince.UnixNano()
			peer.LastContact, peer.LastTerm, peer.LastIndex = int64(known.Stats.LastContact), known.Stats.LastTerm, known.Stats.LastIndex
		}
	}
	return reply, nil
}
