package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/serverauth"
	"github.com/muster-registry/muster/internal/task"
	"github.com/muster-registry/muster/server/internal/servertest"
)

var must = servertest.Must

// security takes TLS for a server's certificate, and anything in the clear for a client.
type security struct {
	server, client *tls.Config
	required       bool
}

func newSecurity(required bool) security {
	lender := httptest.NewTLSServer(nil) // of a certificate for loopback
	defer lender.Close()
	client := lender.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	client.ServerName = "127.0.0.1"
	return security{&tls.Config{Certificates: lender.TLS.Certificates}, client, required}
}

func (s security) Outgoing() *tls.Config                  { return s.client }
func (s security) Incoming() (*tls.Config, bool)          { return s.server, s.required }
func (security) IsServer(state *tls.ConnectionState) bool { return state != nil }
func (security) VerifiesServers() bool                    { return true }

// registry answers Ping for anyone, and Ask for servers.
type registry struct{ pb.UnimplementedRegistryServer }

func (registry) Ping(context.Context, *pb.PingRequest) (*pb.Pong, error) { return &pb.Pong{}, nil }
func (registry) Prove(stream pb.Registry_ProveServer) error              { return AnswerProof(stream) }

func (registry) Ask(ctx context.Context, _ *pb.LeaseQuestion) (*pb.LeaseAnswer, error) {
	return &pb.LeaseAnswer{}, RequireServer(ctx)
}

// serve opens a port whose Raft echoes one byte. It requires the key, unless that is nil.
func serve(t *testing.T, options Options, key *serverauth.Key) (address string) {
	socket, at := servertest.Listen(t)
	options.Advertise, options.Secret, options.Logger = socket.Addr(), secretOf(t, at.String(), key), slog.New(slog.DiscardHandler)
	port, service := New(socket, options), NewServer(registry{}, nil)
	port.Open(nil)
	stop := task.Start(port.Serve, func(context.Context) {
		if err := service.Serve(port.GRPC); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			t.Error(err)
		}
	}, func(context.Context) {
		for conn, err := port.Raft.Accept(); err == nil; conn, err = port.Raft.Accept() {
			if _, err := io.CopyN(conn, conn, 1); err != nil {
				t.Log(err)
			}
			conn.Close()
		}
	})
	t.Cleanup(func() {
		service.Stop()
		must(t, port.Raft.Close())
		stop()
	})
	return at.String()
}

func secretOf(t *testing.T, address string, key *serverauth.Key) *serverauth.Secret {
	secret := servertest.NewSecret(t, address)
	if key != nil {
		must(t, secret.Require(*key))
	}
	return secret
}

func dial(t *testing.T, address string, security rpc.Security) net.Conn {
	conn, err := rpc.Dialer{Security: security}.Dial(t.Context(), address)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func call(t *testing.T, conn net.Conn) pb.RegistryClient {
	cc, err := rpc.OverConn(conn)
	must(t, err)
	t.Cleanup(func() { must(t, cc.Close()) })
	return pb.NewRegistryClient(cc)
}

func reachesRaft(conn net.Conn, first byte) bool {
	_, writeErr := conn.Write([]byte{first})
	_, readErr := conn.Read(make([]byte, 1))
	return writeErr == nil && readErr == nil
}

func TestWhatEachConnectionMayDo(t *testing.T) {
	offered, required, key := newSecurity(false), newSecurity(true), serverauth.NewKey()
	for name, c := range map[string]struct {
		port, caller      rpc.Security
		key               *serverauth.Key
		asAgent, asServer bool
	}{
		"nothing is checked":           {asAgent: true, asServer: true},
		"it has not proved the secret": {key: &key, asAgent: true},
		"a server's certificate":       {port: required, caller: required, asAgent: true, asServer: true},
		"no certificate":               {port: offered, asAgent: true},
		"no TLS where it is required":  {port: required},
	} {
		address := serve(t, Options{Security: c.port}, c.key)
		client := call(t, dial(t, address, c.caller))
		_, pingErr := client.Ping(t.Context(), &pb.PingRequest{})
		_, askErr := client.Ask(t.Context(), &pb.LeaseQuestion{})
		raft := reachesRaft(dial(t, address, c.caller), 0)
		if (pingErr == nil) != c.asAgent || (askErr == nil) != c.asServer || raft != c.asServer {
			t.Errorf("%s: an agent's call gave %v, and a server's %v; reaching Raft is %v", name, pingErr, askErr, raft)
		}
	}
}

func TestOnlyTheClustersSecretOpensRaft(t *testing.T) {
	key := serverauth.NewKey()
	address := serve(t, Options{HandshakeTimeout: time.Minute}, &key)
	for held, want := range map[serverauth.Key]bool{key: true, serverauth.NewKey(): false} {
		conn := dial(t, address, nil)
		_, err := conn.Write([]byte{rpc.ProofByte})
		must(t, err)
		_, err = secretOf(t, "caller", &held).Challenge(conn, address)
		if (err == nil) != want {
			t.Errorf("the handshake gave %v, where having the secret is %v", err, want)
		}
		if want && !reachesRaft(conn, 0) {
			t.Error("the right secret does not reach Raft")
		}
	}
}

func TestProofHoldsForItsOwnConnectionAlone(t *testing.T) {
	key := serverauth.NewKey()
	address := serve(t, Options{}, &key)
	proven, other := call(t, dial(t, address, nil)), call(t, dial(t, address, nil))
	stream, err := proven.Prove(t.Context())
	must(t, err)
	_, err = secretOf(t, "caller", &key).Challenge(rpc.ChunkStream(stream.Recv, stream.Send), address)
	must(t, err)
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Fatalf("the call ended with %v", err)
	}
	_, err = proven.Ask(t.Context(), &pb.LeaseQuestion{})
	must(t, err)
	if _, err := other.Ask(t.Context(), &pb.LeaseQuestion{}); !errors.Is(err, errkind.ErrNotLeader) {
		t.Errorf("on another connection it gave %v", err)
	}
}

func TestStrangeAndSilentConnectionsAreClosed(t *testing.T) {
	if reachesRaft(dial(t, serve(t, Options{}, nil), nil), 'G') {
		t.Error("the start of an HTTP request reached Raft")
	}
	silent := dial(t, serve(t, Options{HandshakeTimeout: 10 * time.Millisecond}, nil), nil)
	must(t, silent.SetDeadline(time.Now().Add(20*time.Second)))
	if _, err := silent.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a silent connection gave %v", err)
	}
}
