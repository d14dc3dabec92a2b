package membership

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"
	"google.golang.org/grpc"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/serverauth"
	"github.com/muster-registry/muster/internal/task"
	"github.com/muster-registry/muster/server/internal/consensus"
	"github.com/muster-registry/muster/server/internal/listener"
	"github.com/muster-registry/muster/server/internal/servertest"
	"github.com/muster-registry/muster/server/raftstore"
)

var must, eventually = servertest.Must, servertest.Eventually

// cluster is servers with real Raft and links, and a gossip that the test writes. It is also their Admission.
type cluster struct {
	t       *testing.T
	gossip  member.Directory
	key     serverauth.Key
	guarded atomic.Bool
	servers []*server
	secrets sync.Map // *serverauth.Secret by address
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	return &cluster{t: t, key: serverauth.NewKey()}
}

func (c *cluster) Guarded() bool { return c.guarded.Load() }

func (c *cluster) Give(_ context.Context, address string) error {
	secret, _ := c.secrets.Load(address)
	return secret.(*serverauth.Secret).Offer(c.key, 0)
}

// server has only as much of a real one as membership talks to. It takes no snapshots.
type server struct {
	pb.UnimplementedRegistryServer
	raft.FSM
	*Roster
	cluster  *cluster
	gossiped member.Member
	catalog  *servertest.Catalog
	manager  atomic.Pointer[Manager] // while it leads
	stop     func()

	outdated, leaving atomic.Bool
}

func (s *server) ApplyBatch(entries []*raft.Log) []any {
	results := make([]any, len(entries))
	for i, entry := range entries {
		if entry.Type == raft.LogCommand {
			results[i] = s.Apply(entry)
		}
	}
	return results
}

func (s *server) Apply(entry *raft.Log) any {
	command := &pb.Command{}
	if err := raftstore.Format.Open(nil, entry.Data, command); err != nil {
		return err
	}
	return s.catalog.Propose(command)
}

func (s *server) Begin(*consensus.Term) error {
	return s.cluster.Give(context.Background(), s.node.Address())
}

func (s *server) Lead(ctx context.Context, _ *consensus.Term) {
	manager := NewManager(s.Roster, s.cluster, s.catalog.Current)
	s.manager.Store(manager)
	defer s.manager.Store(nil)
	manager.Run(ctx)
}

func (s *server) Link(stream pb.Registry_LinkServer) error {
	news := &pb.ClusterStatus{Server: &pb.Peer{Id: s.node.ID(), Name: s.gossiped.Name, Address: s.node.Address()}}
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
		if err := stream.Send(&pb.LinkDown{Clock: 1, Status: news}); err != nil {
			return err
		}
		news = nil
	}
}

func (s *server) Ping(context.Context, *pb.PingRequest) (*pb.Pong, error) {
	pong := &pb.Pong{
		Term: s.node.CurrentTerm(), LastIndex: s.node.LastIndex(), LastContact: int64(s.node.LastContact()),
		Bootstrapped: len(s.node.Servers()) > 0, MaxLevel: uint32(catalog.MaxLevel), Leaving: s.leaving.Load(),
	}
	if s.outdated.Load() {
		pong.MaxLevel--
	}
	return pong, nil
}

func (*server) Prove(stream pb.Registry_ProveServer) error { return listener.AnswerProof(stream) }

// start runs a server that gossip has yet to meet. Its ID is its name.
func (c *cluster) start(name string, options Options) *server {
	t, logger := c.t, slog.New(slog.DiscardHandler)
	socket, address := servertest.Listen(t)
	secret := servertest.NewSecret(t, address.String())
	c.secrets.Store(address.String(), secret)
	port := listener.New(socket, listener.Options{Advertise: socket.Addr(), Secret: secret, Logger: logger})
	peers := rpcclient.New(clock.New(), rpc.Dialer{}, lease.DefaultNodeTTL, logger)
	peers.ActAsServer(secret)
	node, err := consensus.Open(consensus.Options{
		ID: name, Dir: t.TempDir(), Bootstrap: options.Bootstrap, ElectionTimeout: 300 * time.Millisecond, SnapshotInterval: time.Hour, SnapshotThreshold: 1 << 20,
		Listener: port.Raft, Peers: peers, OnFatal: func(err error) { t.Error(err) }, Committed: func(time.Duration) {}, Logger: logger,
	})
	must(t, err)
	options.Logger = logger
	options.Autopilot = autopilot.Config{CleanupDeadServers: true, LastContactThreshold: 5 * time.Second, MaxTrailingLogs: 250}
	s := &server{Roster: New(options, node, peers, &c.gossip), cluster: c, catalog: servertest.NewCatalog(t), gossiped: member.Member{
		ID: name, Name: name, Address: address, ServerPort: address.Port(), Bootstrap: options.Bootstrap, BootstrapExpect: options.BootstrapExpect,
	}}
	must(t, node.Start(s, nil))
	service := listener.NewServer(s, nil)
	port.Open(nil)
	stopPort := task.Start(port.Serve, func(context.Context) {
		if err := service.Serve(port.GRPC); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			t.Error(err)
		}
	}, func(ctx context.Context) {
		peers.Run(ctx, servertest.Credential(name), func(_, _ *pb.ClusterStatus) {})
	})
	stopTasks := task.Start(s.Form, func(ctx context.Context) { node.RunTerms(ctx, s) })
	s.stop = sync.OnceFunc(func() {
		stopTasks()
		service.Stop()
		must(t, node.Close())
		stopPort()
	})
	t.Cleanup(s.stop)
	c.servers = append(c.servers, s)
	return s
}

// tell has gossip give some servers a status, and has all servers link to each other.
func (c *cluster) tell(status member.Status, servers ...*server) {
	for _, s := range servers {
		s.gossiped.Status = status
	}
	var members []member.Member
	var addresses []string
	for _, s := range c.servers {
		members, addresses = append(members, s.gossiped), append(addresses, s.node.Address())
	}
	c.gossip.Set(members)
	for _, s := range c.servers {
		s.peers.SetServers(addresses)
	}
}

// leader waits for one that has links to all servers, and gives the others too.
func (c *cluster) leader() (leader *server, manager *Manager, others []*server) {
	eventually(c.t, "there is a leader", func() bool {
		for _, s := range c.servers {
			leader, manager = s, s.manager.Load()
			if manager != nil && len(s.peers.Links()) == len(c.servers) {
				return true
			}
		}
		return false
	})
	return leader, manager, slices.DeleteFunc(slices.Clone(c.servers), func(s *server) bool { return s == leader })
}

// found starts the servers of a new cluster.
func (c *cluster) found(size int) {
	for n := range size {
		c.start(fmt.Sprint("s", n), Options{BootstrapExpect: size})
	}
	c.tell(member.Alive, c.servers...)
}

func (s *server) hasVoter(other *server) bool {
	return slices.ContainsFunc(s.Servers(), func(peer *pb.Peer) bool { return peer.Id == other.node.ID() && peer.Voter })
}
