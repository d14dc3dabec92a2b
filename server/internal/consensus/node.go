// Package consensus is a server's Raft. It orders commands and says who leads, and never looks at the catalog.
package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/logs"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/server/internal/election"
	"github.com/muster-registry/muster/server/raftstore"
)

const (
	// maxProposals bounds the writes that wait for Raft. The rest are refused at once.
	maxProposals = 4096
	// An entry may hold half a MiB, and Raft's own limits count entries.
	maxAppendEntries = 64
	cachedEntries    = 128
	// Followers learn of the last commit only this late, and an idle leader calls them this often.
	commitTimeout = 25 * time.Millisecond
)

// Options are a Node's settings and collaborators.
type Options struct {
	ID string
	// Dir is Raft's own directory.
	Dir string
	// Bootstrap makes a Node with no state form a cluster alone.
	Bootstrap bool
	// ElectionTimeout is the silence after which a leader is lost, while the servers run on time.
	ElectionTimeout                 time.Duration
	SnapshotInterval                time.Duration
	SnapshotThreshold, TrailingLogs uint64

	// Listener gives the connections that speak Raft. Its address is the one that peers know.
	Listener net.Listener
	Peers    Peers
	// OnFatal is told when this server can no longer keep its log, and must be stopped.
	OnFatal func(error)
	// Committed is told how long each proposal took to commit and apply.
	Committed func(time.Duration)
	Logger    *slog.Logger
}

// Peers is the way to the other servers.
type Peers interface {
	DialRaft(ctx context.Context, address string) (net.Conn, error)
	// AddressOf is where a server is linked to, or "".
	AddressOf(id string) string
	// Ping returns nil for a server that does not answer in time.
	Ping(ctx context.Context, id string) *pb.Pong
}

// Node is one member of Raft.
type Node struct {
	options Options
	logger  *slog.Logger

	store     *raftstore.Store
	transport *transport
	raft      *raft.Raft
	elections *election.Monitor
	backlog   backlog

	proposals chan struct{} // a slot for each one in flight
	caughtUp  atomic.Bool
	term      atomic.Pointer[Term]
	leader    leaderWatch
}

// Open opens the files in Options.Dir. Nothing runs until Start.
func Open(options Options) (*Node, error) {
	n := &Node{options: options, logger: options.Logger.With("part", "raft"), proposals: make(chan struct{}, maxProposals)}
	var err error
	n.store, err = raftstore.Open(options.Dir, logs.Hclog(n.logger))
	return n, err
}

// Store is Raft's files, which also keep the servers' secret.
func (n *Node) Store() *raftstore.Store { return n.store }

// Start loads the last snapshot into fsm, and joins in. It calls scratch if it needs a state machine to throw away.
// If it fails, the Node must still be closed.
func (n *Node) Start(fsm raft.BatchingFSM, scratch func() raft.FSM) error {
	if err := n.start(fsm, scratch); err != nil {
		return fmt.Errorf("start Raft in %s: %w", n.options.Dir, err)
	}
	return nil
}

func (n *Node) start(fsm raft.BatchingFSM, scratch func() raft.FSM) error {
	config := n.config()
	n.transport = newTransport(transportOptions{
		listener: n.options.Listener, peers: n.options.Peers, timeout: max(raftCallTimeout, 2*n.options.ElectionTimeout),
		log: n.store, snapshots: n.store.Snapshots, logger: config.Logger, undoRestore: n.undoRestore,
	})
	if err := n.recoverQuorum(config, scratch); err != nil {
		return err
	}
	if err := n.bootstrapAlone(config); err != nil {
		return err
	}
	disk := &raftstore.FailStopStore{Disk: n.store, OnFatal: n.options.OnFatal}
	cache, err := raft.NewLogCache(cachedEntries, disk)
	if err != nil {
		return err
	}
	n.raft, err = raft.NewRaft(config, countingFSM{fsm, &n.backlog}, cache, disk, n.store.Snapshots, n.transport)
	if err != nil {
		return err
	}
	n.transport.raft.Store(n.raft)
	n.leader.watch(n.raft)
	n.elections = election.New(election.Options{
		ID: config.LocalID, Timeout: n.options.ElectionTimeout, Raft: n.raft,
		Transport: n.transport.NetworkTransport, Inbox: n.transport.calls, Logger: n.logger,
	})
	n.transport.tasks.Go(func() { n.elections.Run(n.transport.ctx) })
	return nil
}

func (n *Node) config() *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(n.options.ID)
	config.Logger = logs.Hclog(n.logger)
	config.NoLegacyTelemetry = true
	config.ShutdownOnRemove = false

	slow := election.RaftTimeout(n.options.ElectionTimeout)
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = slow, slow, slow
	config.CommitTimeout = commitTimeout
	config.BatchApplyCh = true
	config.MaxAppendEntries = maxAppendEntries

	config.SnapshotInterval = n.options.SnapshotInterval
	config.SnapshotThreshold = cmp.Or(n.options.SnapshotThreshold, math.MaxUint64) // by default Compact decides
	config.TrailingLogs = n.options.TrailingLogs
	return config
}

func (n *Node) bootstrapAlone(config *raft.Config) error {
	known, err := raft.HasExistingState(n.store, n.store, n.store.Snapshots)
	if err != nil || known || !n.options.Bootstrap {
		return err
	}
	alone := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: n.transport.LocalAddr()}}}
	return raft.BootstrapCluster(config, n.store, n.store, n.store.Snapshots, n.transport, alone)
}

// Close stops Raft. Whoever proposes must have stopped first, or may never get an answer.
func (n *Node) Close() (err error) {
	if n.transport != nil {
		err = n.transport.Close()
	}
	if n.raft != nil {
		err = errors.Join(err, n.raft.Shutdown().Error())
	}
	return errors.Join(err, n.store.Close())
}

// Propose commits a command and returns the state machine's verdict on it. It does not take a context:
// Raft answers within an election timeout or so, and a caller that left could not say what happened.
func (n *Node) Propose(command *pb.Command) error {
	_, err := n.Transact(command)
	return err
}

// Transact is Propose for a command to which the state machine gives outcomes.
func (n *Node) Transact(command *pb.Command) ([]*pb.Outcome, error) {
	started := time.Now()
	command.Time = started.UnixNano()
	data, err := raftstore.Format.Seal(nil, command)
	if err != nil {
		return nil, err
	}
	select {
	case n.proposals <- struct{}{}:
		defer func() { <-n.proposals }()
	default:
		return nil, errkind.ErrOverloaded
	}
	future := n.raft.Apply(data, rpc.Patience)
	err = future.Error()
	switch {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return nil, errkind.ErrNotLeader
	case errors.Is(err, raft.ErrEnqueueTimeout):
		return nil, errkind.ErrOverloaded
	case err != nil:
		return nil, err
	}
	n.options.Committed(time.Since(started))
	outcomes, _ := future.Response().([]*pb.Outcome)
	verdict, _ := future.Response().(error)
	return outcomes, verdict
}

// ID is this server's.
func (n *Node) ID() string { return n.options.ID }

// Address is this server's port, as its peers know it.
func (n *Node) Address() string { return string(n.transport.LocalAddr()) }

// Raft is for changing its members. All else has a method here.
func (n *Node) Raft() *raft.Raft { return n.raft }

// Servers is a copy of Raft's latest configuration.
func (n *Node) Servers() []raft.Server { return slices.Clone(configuration(n.raft)) }

// Has reports whether Raft's configuration has a server.
func (n *Node) Has(id string) bool {
	return slices.ContainsFunc(configuration(n.raft), func(server raft.Server) bool { return string(server.ID) == id })
}

// configuration cannot fail: since Raft 1.3 the future is a copy of a value in memory.
func configuration(r *raft.Raft) []raft.Server { return r.GetConfiguration().Configuration().Servers }

// CurrentTerm is Raft's, whoever leads in it.
func (n *Node) CurrentTerm() uint64 { return n.raft.CurrentTerm() }

// LastIndex is that of the last entry in the log, committed or not.
func (n *Node) LastIndex() uint64 { return n.raft.LastIndex() }

// Stats describes Raft's state under the keys that Raft gives.
func (n *Node) Stats() map[string]string { return n.raft.Stats() }

// Elected reports whether this server leads, even if it has yet to begin its Term.
func (n *Node) Elected() bool { return n.raft.State() == raft.Leader }

// LastContact is the time since the leader was heard. It is 0 on the leader, and negative if there never was one.
func (n *Node) LastContact() time.Duration {
	if n.Elected() {
		return 0
	}
	last := n.elections.LastContact()
	if last.IsZero() {
		return -1
	}
	return time.Since(last)
}
