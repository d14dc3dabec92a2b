package rpcclient

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/serverauth"
	"github.com/muster-registry/muster/internal/task"
	"github.com/muster-registry/muster/internal/wake"
)

func mustWork(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// network is a Dialer that reaches servers by name over pipes, so that real gRPC runs on a fake clock.
type network map[string]*fakeServer

func (n network) DialTCP(ctx context.Context, address string, _ time.Duration) (net.Conn, error) {
	return n.Dial(ctx, address)
}

func (network) Secure(_ context.Context, conn net.Conn) (net.Conn, error) { return conn, nil }

func (n network) Dial(_ context.Context, address string) (net.Conn, error) {
	near, far := net.Pipe()
	go n[address].sort(far)
	return near, nil
}

// fakeServer has its name as its ID and address. It is its own net.Listener.
type fakeServer struct {
	pb.UnimplementedRegistryServer
	name   string
	secret *serverauth.Secret
	conns  chan net.Conn
	closed chan struct{}

	status atomic.Pointer[pb.ClusterStatus]
	hung   atomic.Bool
	leases chan *pb.Lease
	// writeErrors gives the outcome of each write, until it is empty.
	writeErrors chan error
	writes      atomic.Int32
}

func (s *fakeServer) Addr() net.Addr { return &net.TCPAddr{} }

func (s *fakeServer) Close() error {
	close(s.closed)
	return nil
}

func (s *fakeServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

type replayed struct {
	net.Conn
	reader io.Reader
}

func (c replayed) Read(into []byte) (int, error) { return c.reader.Read(into) }

// sort acts on a connection's first byte, as a server's port does.
func (s *fakeServer) sort(conn net.Conn) {
	first := make([]byte, 1)
	_, err := conn.Read(first)
	switch {
	case err != nil:
	case first[0] == rpc.RequestByte:
		_, err = conn.Write([]byte{rpc.EnterByte})
		s.sort(conn)
	case first[0] == rpc.ProofByte:
		_, err = s.secret.Answer(conn)
	default:
		select {
		case s.conns <- replayed{conn, io.MultiReader(bytes.NewReader(first), conn)}:
		case <-s.closed:
			err = net.ErrClosed
		}
	}
	if err != nil {
		conn.Close()
	}
}

// says sets what the server tells with its next acknowledgement.
func (s *fakeServer) says(term uint64, leader string, servers ...string) {
	status := &pb.ClusterStatus{Server: &pb.Peer{Id: s.name, Name: s.name, Address: s.name}, Term: term, Leader: leader, Ready: true}
	for _, name := range servers {
		status.Servers = append(status.Servers, &pb.Peer{Id: name, Address: name})
	}
	s.status.Store(status)
}

func (s *fakeServer) Link(stream pb.Registry_LinkServer) error {
	var sent *pb.ClusterStatus
	now := clock.New()
	for {
		up, err := stream.Recv()
		if err != nil {
			return err
		}
		if s.hung.Load() {
			continue
		}
		for _, given := range up.Leases {
			s.leases <- given
		}
		down := &pb.LinkDown{Clock: int64(now.Now())}
		if status := s.status.Load(); status != sent {
			down.Status, sent = status, status
		}
		if err := stream.Send(down); err != nil {
			return err
		}
	}
}

func (s *fakeServer) Ping(context.Context, *pb.PingRequest) (*pb.Pong, error) {
	return &pb.Pong{Term: s.status.Load().Term}, nil
}

func (s *fakeServer) Write(context.Context, *pb.WriteRequest) (*pb.WriteReply, error) {
	s.writes.Add(1)
	if len(s.writeErrors) > 0 {
		return nil, rpc.Encode(<-s.writeErrors)
	}
	return &pb.WriteReply{}, nil
}

// Sync takes a second, and reports progress meanwhile.
func (s *fakeServer) Sync(batch *pb.Batch, stream pb.Registry_SyncServer) error {
	s.writes.Add(1)
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		if err := stream.Send(&pb.SyncReply{}); err != nil {
			return err
		}
	}
	return stream.Send(&pb.SyncReply{Result: &pb.BatchResult{LastBatch: batch.Id}})
}

// Fetch is isolated on a server that knows no leader.
func (s *fakeServer) Fetch(context.Context, *pb.Query) (*pb.Answer, error) {
	return &pb.Answer{Entries: [][]byte{[]byte(s.name)}, Isolated: s.status.Load().Leader == ""}, nil
}

func (s *fakeServer) Follow(stream pb.Registry_FollowServer) error {
	for wake.Wait(stream.Context(), nil, rpc.FollowTick) {
		if s.hung.Load() {
			continue
		}
		if err := stream.Send(&pb.FollowDown{Updates: []*pb.Update{{Answer: &pb.Answer{Entries: [][]byte{[]byte(s.name)}}}}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *fakeServer) Prove(stream pb.Registry_ProveServer) error {
	_, err := s.secret.Answer(rpc.ChunkStream(stream.Recv, stream.Send))
	return err
}

func (s *fakeServer) GiveSecret(_ context.Context, given *pb.ServerSecret) (*pb.SecretStored, error) {
	return &pb.SecretStored{}, s.secret.Require(serverauth.Key(given.Key))
}

type noDisk struct{}

func (noDisk) ServerSecret() ([]byte, bool, error) { return nil, false, nil }
func (noDisk) SetServerSecret([]byte, bool) error  { return nil }

func newSecret(t *testing.T, address string) *serverauth.Secret {
	secret := serverauth.New(address)
	mustWork(t, secret.Load(noDisk{}))
	return secret
}

// onNetwork has the servers a and b, which both say that a leads.
func onNetwork(t *testing.T, test func(t *testing.T, c *Client, a, b *fakeServer)) {
	synctest.Test(t, func(t *testing.T) {
		servers := network{}
		for _, name := range []string{"a", "b"} {
			s := &fakeServer{
				name: name, secret: newSecret(t, name), conns: make(chan net.Conn), closed: make(chan struct{}),
				leases: make(chan *pb.Lease, 64), writeErrors: make(chan error, 8),
			}
			s.says(1, "a")
			servers[name] = s
			service := grpc.NewServer(grpc.WaitForHandlers(true))
			pb.RegisterRegistryServer(service, s)
			go func() {
				if err := service.Serve(s); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
					t.Error(err)
				}
			}()
			t.Cleanup(service.Stop)
		}
		test(t, New(clock.New(), servers, lease.DefaultNodeTTL, slog.New(slog.DiscardHandler)), servers["a"], servers["b"])
	})
}

// run returns once the Client has made the links that it can.
func run(t *testing.T, c *Client, gossiped []string, doubted ...string) {
	c.SetServers(gossiped, doubted...)
	t.Cleanup(task.Start(func(ctx context.Context) { c.Run(ctx, &pb.Credential{Node: "n1"}, func(_, _ *pb.ClusterStatus) {}) }))
	synctest.Wait()
}

// expectLinks takes the names of the linked servers, with the best first.
func expectLinks(t *testing.T, c *Client, want ...string) {
	t.Helper()
	synctest.Wait()
	var got []string
	for _, l := range c.Links() {
		got = append(got, l.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the links are %v, want %v", got, want)
	}
}
