// Package server holds the catalog in Raft, judges leases, and answers agents.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"
	"google.golang.org/grpc"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/election"
	"github.com/muster-registry/muster/server/internal/feed"
	"github.com/muster-registry/muster/server/internal/serverauth"
	"github.com/muster-registry/muster/server/raftstore"
	"github.com/muster-registry/muster/server/rpc"
)

// Options are a Server's settings and collaborators.
type Options struct {
	ID, Name, Datacenter string
	// Dir is the data directory.
	Dir string
	// Address is the server port as other nodes know it.
	Address netip.AddrPort

	// A server with no Raft state forms a cluster alone with Bootstrap, or else once it knows BootstrapExpect servers.
	Bootstrap       bool
	BootstrapExpect int
	// ElectionTimeout is the silence after which a leader is lost, while the servers run on time.
	ElectionTimeout                 time.Duration
	SnapshotInterval                time.Duration
	SnapshotThreshold, TrailingLogs uint64
	Autopilot                       autopilot.Config
	// ReconnectTimeout is how long a failed node stays in the catalog.
	ReconnectTimeout time.Duration
	ACL              ACLOptions
	Rates            *rpc.RateLimiter
	// Tokens gives the secrets, none of them empty, with which this server may ask to be admitted.
	Tokens func() []string

	// Listener is the server port. The Server closes it, also if Start fails.
	Listener net.Listener
	Port     rpc.PortOptions
	// Peers is this node's client, whose links to the other servers carry questions and relayed calls. It must not run yet.
	Peers *rpc.Client
	// Committed is told how long each Raft entry took to commit and apply.
	Committed func(time.Duration)
	Clock     clock.Clock
	Logger    *slog.Logger
}

// ACLOptions are the access control settings.
type ACLOptions struct {
	Enabled, DefaultAllow bool
	// InitialManagementToken, if set, is the secret of a token that the leader creates with every permission.
	InitialManagementToken string
}

// Server is one member of the Raft cluster.
type Server struct {
	options Options
	logger  *slog.Logger

	store     *raftstore.Store
	transport *transport
	raft      *raft.Raft
	elections *election.Monitor
	secret    *serverauth.Secret
	fsm       *fsm
	hub       *feed.Hub
	leases    *leases
	port      *rpc.Port
	grpc      *grpc.Server

	// ctx ends first on Close. Raft and the port outlive it, so that the tasks' proposals get their answers.
	ctx      context.Context
	cancel   context.CancelFunc
	tasks    sync.WaitGroup
	stopPort func()

	// ready is set once the catalog has caught up with a leader. Until then it may be as old as the last snapshot.
	ready  atomic.Bool
	loaded func() // tells the collector's pacer that the start is over
	// A retiring server takes no more writes, and counts those in flight.
	retiring atomic.Bool
	writes   atomic.Int64
	leaving  atomic.Bool
	refusal  atomic.Pointer[error] // of this server, by the cluster
	office   atomic.Pointer[office]
	members  atomic.Pointer[members]
	acl      atomic.Pointer[ACLOptions] // as last reloaded

	membersChanged wake.All
	officeTaken    wake.All
	proposals      chan struct{} // a slot for each one in flight
	bulletin       bulletin
	flights        flights
	callers        callers
	tokenSearch    sync.Mutex
	refusals       refusals
	expiries       atomic.Uint64
	failures       atomic.Uint64
}

// Start opens the Raft state and serves the port.
func Start(options Options) (*Server, error) {
	s := &Server{options: options, logger: options.Logger, proposals: make(chan struct{}, maxProposals), bulletin: newBulletin()}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.members.Store(&members{})
	s.acl.Store(&options.ACL)
	s.leases = newLeases(options.Clock, options.Name)
	s.hub, s.fsm = s.leases.hub, newFSM(s.leases, &s.bulletin)

	options.Port.Advertise, options.Port.Logger = net.TCPAddrFromAddrPort(options.Address), s.logger
	s.secret = serverauth.New(options.Address.String())
	options.Peers.ActAsServer(s.secret)
	options.Port.Secret = s.secret
	s.port = rpc.NewPort(options.Listener, options.Port)
	portCtx, cancelPort := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { s.port.Serve(portCtx) })
	s.stopPort = func() {
		cancelPort()
		serving.Wait()
	}
	// This may take seconds, in which the port keeps agents from giving up.
	if err := s.openRaft(s.port.Raft); err != nil {
		s.cancel()
		s.stopPort()
		return nil, err
	}
	s.announce()
	s.grpc = rpc.NewServer(&service{Server: s}, options.Rates)
	s.port.Open()

	s.tasks.Go(func() {
		if err := s.grpc.Serve(s.port.GRPC); err != nil && s.ctx.Err() == nil {
			s.fsm.halt(fmt.Errorf("serve RPC: %w", err))
		}
	})
	for _, task := range []func(context.Context){s.watchLeadership, s.keepAnnouncing, s.bulletin.spread, s.catchUp, s.formCluster, s.obtainSecret, s.tickLeases, s.keepHouse} {
		s.tasks.Go(func() { task(s.ctx) })
	}
	return s, nil
}

// SetACL puts new access control settings into effect.
func (s *Server) SetACL(options ACLOptions) {
	s.acl.Store(&options)
	s.bulletin.outdated.Wake()
}

// Halted gives the reason, if one arises, that the server can no longer keep the catalog. The agent must then stop.
func (s *Server) Halted() <-chan error { return s.fsm.halted }

// Close stops the server. It stays a member of the cluster.
func (s *Server) Close() error {
	s.cancel()
	s.grpc.Stop()
	s.tasks.Wait()
	err := errors.Join(s.transport.Close(), s.raft.Shutdown().Error())
	s.stopPort()
	return errors.Join(err, s.store.Close())
}

// Catalog is this server's copy, which no lease shows in.
func (s *Server) Catalog() *catalog.State { return s.hub.State() }

// RaftStats describes Raft's state under the keys that Raft gives.
func (s *Server) RaftStats() map[string]string { return s.raft.Stats() }

// Leader returns the leader's address, or "", and whether this server is it.
func (s *Server) Leader() (address string, self bool) {
	leader, id := s.raft.LeaderWithID()
	return string(leader), string(id) == s.options.ID
}

// Ready reports whether the server has caught up since it started.
func (s *Server) Ready() bool { return s.ready.Load() }

// Expiries counts the leases whose expiry this server has committed as leader.
func (s *Server) Expiries() uint64 { return s.expiries.Load() }

// NodeFailures counts the nodes that this server has failed as leader.
func (s *Server) NodeFailures() uint64 { return s.failures.Load() }

// awaitCalm returns once the server has caught up and let in the agents that were waiting for it, or has had time to.
func (s *Server) awaitCalm(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for wake.Wait(ctx, nil, time.Second) {
		if s.ready.Load() && s.port.Waiting() == 0 {
			return
		}
	}
}

// keepHouse drops idle feeds, and bounds the bytes in the log.
func (s *Server) keepHouse(ctx context.Context) {
	s.awaitCalm(ctx)
	s.loaded()
	for wake.Wait(ctx, nil, 5*time.Second) {
		s.hub.Sweep()
		s.refusals.sweep()
		s.callers.sweep(s.Catalog())
		if err := s.store.TrimLog(maxTrailingBytes); err != nil {
			s.logger.Error("cannot trim Raft's log", "error", err)
		}
		if err := s.snapshotIfDue(); err != nil {
			s.logger.Error("cannot take a snapshot", "error", err)
		}
	}
}

// service is the Server as agents and peers call it.
type service struct {
	pb.UnimplementedRegistryServer
	*Server
}

// holder checks a credential, and names the agent that it belongs to.
func (s *Server) holder(credential *pb.Credential) (string, error) {
	switch {
	case credential.GetDatacenter() != s.options.Datacenter:
		return "", catalog.Invalidf("server %s is in datacenter %q, not %.64q", s.options.Name, s.options.Datacenter, credential.GetDatacenter())
	case credential.Node == "" || len(credential.Secret) < 16:
		return "", catalog.Invalidf("the credential lacks a node name or a secret")
	}
	return catalog.Holder(credential.Node, credential.Secret), nil
}
