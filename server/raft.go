package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/gcpace"
	"github.com/muster-registry/muster/internal/logs"
	"github.com/muster-registry/muster/server/internal/election"
	"github.com/muster-registry/muster/server/raftstore"
	"github.com/muster-registry/muster/server/rpc"
)

const (
	// maxProposals bounds the writes that wait for Raft. The rest are refused at once.
	maxProposals = 4096
	// An entry may hold half a MiB, and Raft's own limits count entries.
	maxAppendEntries = 64
	cachedEntries    = 128
	maxTrailingBytes = 64 << 20
	// A byte of log takes twice as long to apply as one of a snapshot. So that it adds little to a start,
	// the log may grow to a quarter of the last snapshot, within these bounds.
	minLogBytes, maxLogBytes = 4 << 20, 128 << 20
)

func (s *Server) openRaft(listener net.Listener) (err error) {
	logger := logs.Hclog(s.logger.With("part", "raft"))
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NoLegacyTelemetry = raft.ServerID(s.options.ID), logger, true
	timeout := election.RaftTimeout(s.options.ElectionTimeout)
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	config.CommitTimeout = 25 * time.Millisecond // followers learn of the last commit only this late, and an idle leader calls them this often
	config.BatchApplyCh, config.MaxAppendEntries, config.ShutdownOnRemove = true, maxAppendEntries, false
	config.SnapshotInterval, config.SnapshotThreshold, config.TrailingLogs = s.options.SnapshotInterval, s.options.SnapshotThreshold, s.options.TrailingLogs

	dir := filepath.Join(s.options.Dir, "raft")
	if s.store, err = raftstore.Open(dir, logger); err != nil {
		return err
	}
	s.transport = newTransport(transportOptions{
		listener: listener, dial: s.options.Peers.DialRaft, addresses: addressBook{s}, timeout: max(raftCallTimeout, 2*s.options.ElectionTimeout),
		log: s.store, snapshots: s.store.Snapshots, logger: logger,
	})
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start Raft in %s: %w", dir, err), s.transport.Close(), s.store.Close())
		}
	}()

	if err := s.secret.Load(s.store); err != nil {
		return err
	}
	if err := s.expectCatalog(); err != nil {
		return err
	}
	if err := s.recoverQuorum(config, dir); err != nil {
		return err
	}
	known, err := raft.HasExistingState(s.store, s.store, s.store.Snapshots)
	if err == nil && !known && s.options.Bootstrap {
		alone := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: s.transport.LocalAddr()}}}
		err = raft.BootstrapCluster(config, s.store, s.store, s.store.Snapshots, s.transport, alone)
	}
	if err != nil {
		return err
	}
	disk := &raftstore.Fuse{Disk: s.store, Blown: s.fsm.halt}
	cache, err := raft.NewLogCache(cachedEntries, disk)
	if err != nil {
		return err
	}
	if s.raft, err = raft.NewRaft(config, s.fsm, cache, disk, s.store.Snapshots, s.transport); err != nil {
		return cmp.Or(s.fsm.failure(), err) // Raft says only that it could load no snapshot
	}
	s.transport.raft.Store(s.raft)
	s.elections = election.New(election.Options{
		ID: config.LocalID, Timeout: s.options.ElectionTimeout, Raft: s.raft,
		Transport: s.transport.NetworkTransport, Inbox: s.transport.calls, Logger: s.logger.With("part", "raft"),
	})
	s.transport.tasks.Go(func() { s.elections.Run(s.transport.ctx) })
	return nil
}

// expectCatalog gives the heap, for the start, the room that it will have once the catalog is in and the agents are linked.
func (s *Server) expectCatalog() error {
	const perSavedByte, most = 14, 192 << 20
	saved, err := s.snapshotBytes()
	s.loaded = gcpace.Loading(min(perSavedByte*saved, most))
	context.AfterFunc(s.ctx, s.loaded)
	return err
}

// snapshotBytes is the size of the last snapshot, or 0.
func (s *Server) snapshotBytes() (int64, error) {
	last, err := s.store.Snapshots.List()
	if len(last) == 0 {
		return 0, err
	}
	return last[0].Size, nil
}

// snapshotIfDue goes by the bytes in the log, where Raft only counts entries.
func (s *Server) snapshotIfDue() error {
	logged := s.fsm.backlog.due()
	if logged < minLogBytes {
		return nil
	}
	if saved, err := s.snapshotBytes(); err != nil || logged < min(saved/4, maxLogBytes) {
		return err
	}
	return s.raft.Snapshot().Error()
}

// raftServers is a copy of Raft's latest configuration.
func (s *Server) raftServers() []raft.Server { return slices.Clone(configuration(s.raft)) }

// configuration cannot fail: since Raft 1.3 the future is a copy of a value in memory.
func configuration(r *raft.Raft) []raft.Server { return r.GetConfiguration().Configuration().Servers }

// propose commits a command and returns the catalog's verdict on it. It does not take a context:
// Raft answers within an election timeout or so, and a caller that left could not say what happened.
func (s *Server) propose(command *pb.Command) error {
	started := time.Now()
	command.Time = started.UnixNano()
	data, err := raftstore.Format.Seal(nil, command)
	if err != nil {
		return err
	}
	select {
	case s.proposals <- struct{}{}:
		defer func() { <-s.proposals }()
	default:
		return rpc.ErrOverloaded
	}
	future := s.raft.Apply(data, rpc.Patience)
	switch err := future.Error(); {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return rpc.ErrNotLeader
	case errors.Is(err, raft.ErrEnqueueTimeout):
		return rpc.ErrOverloaded
	case err != nil:
		return err
	}
	s.options.Committed(time.Since(started))
	verdict, _ := future.Response().(error)
	return verdict
}

// Ping is cheap enough to prove that a server is alive.
func (s *service) Ping(context.Context, *pb.PingRequest) (*pb.Pong, error) {
	pong := &pb.Pong{
		Term: s.raft.CurrentTerm(), LastIndex: s.raft.LastIndex(),
		LastContact: int64(s.lastContact()), Bootstrapped: len(s.raftServers()) > 0,
		MaxLevel: uint32(catalog.MaxLevel), Leaving: s.leaving.Load(),
	}
	if s.inOffice() != nil {
		pong.LeadingAt = s.Catalog().Index
	}
	return pong, nil
}

// lastContact is the time since the leader was heard. It is 0 on the leader, and negative if there never was one.
func (s *Server) lastContact() time.Duration {
	switch last := s.elections.LastContact(); {
	case s.raft.State() == raft.Leader:
		return 0
	case last.IsZero():
		return -1
	default:
		return time.Since(last)
	}
}
