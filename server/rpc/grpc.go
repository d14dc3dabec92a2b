// Package rpc connects nodes to servers: the port that Raft and gRPC share, and the Client,
// which keeps a link to every server and picks the ones to ask.
package rpc

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog/pb"
)

const (
	// The largest request is a node's whole set of leases; the largest answer is the whole catalog.
	maxRequestBytes = 64 << 20
	maxAnswerBytes  = 1 << 30
	// A fixed window spares every exchange the pings with which gRPC would measure the connection.
	windowBytes = 1 << 20
	// maxStreams bounds the calls in flight on one connection. A follower relays all of its agents' over one.
	maxStreams = 1 << 15
)

// NewServer returns a gRPC server for a Port's GRPC listener, which has already dealt with TLS. The limiter may be nil.
func NewServer(service pb.RegistryServer, limiter *RateLimiter) *grpc.Server {
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(knownFields{encoding.GetCodecV2(grpcproto.Name)}),
		grpc.MaxRecvMsgSize(maxRequestBytes), grpc.MaxConcurrentStreams(maxStreams), grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(4*windowBytes),
		// Buffers are per connection, and a server has one for each agent.
		grpc.ReadBufferSize(1<<10),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute, Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if request, ok := request.(relayable); ok {
				if err := limiter.admit(ctx, info.FullMethod, request); err != nil {
					return nil, err
				}
			}
			reply, err := handle(ctx, request)
			return reply, encode(err)
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			if info.FullMethod == pb.Registry_Link_FullMethodName {
				release, err := keepLink(stream.Context())
				if err != nil {
					return encode(err)
				}
				defer release()
			}
			return encode(handle(service, stream))
		}),
	)
	pb.RegisterRegistryServer(server, service)
	return server
}

// knownFields drops the fields of a request that this release does not know, such as a newer agent may
// send. If they got into Raft's log, every server would stop at them.
type knownFields struct{ encoding.CodecV2 }

func (knownFields) Unmarshal(data mem.BufferSlice, into any) error {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(whole.ReadOnlyData(), into.(proto.Message))
}

// originOf is the zero origin for a call that did not come through a Port.
func originOf(ctx context.Context) (from origin) {
	if caller, ok := peer.FromContext(ctx); ok {
		from, _ = caller.Addr.(origin)
	}
	return from
}

// overConn speaks gRPC on a connection that is already made, and never makes another:
// gRPC's own reconnecting is too slow, and would hide that a link ended.
func overConn(conn net.Conn) (*grpc.ClientConn, error) {
	unused := make(chan net.Conn, 1)
	unused <- conn
	return grpc.NewClient("passthrough:///"+conn.RemoteAddr().String(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case conn := <-unused:
				return conn, nil
			default:
				return nil, net.ErrClosed
			}
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(), grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(windowBytes), grpc.WithStaticConnWindowSize(4*windowBytes),
		grpc.WithReadBufferSize(4<<10), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerBytes)),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return decodeCall(invoke(sendLimitable(ctx), method, request, reply, cc, options...))
		}),
	)
}
