// Package rpc is what both ends of a connection to a server agree on: how it starts, and how messages and errors cross it.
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
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	// Patience is how long a call waits for a server and, if it needs one, a leader.
	Patience = 7 * time.Second
	// FollowTick is how often a server speaks on a Follow stream when nothing changes.
	FollowTick = 250 * time.Millisecond

	// The largest request is a node's whole set of leases; the largest answer is the whole catalog.
	maxRequestBytes = 64 << 20
	maxAnswerBytes  = 1 << 30
	// A fixed window spares every exchange the pings with which gRPC would measure the connection.
	windowBytes = 1 << 20
	// maxStreams bounds the calls in flight on one connection. A follower relays all of its agents' over one.
	maxStreams = 1 << 15
)

// ServerOptions are the server's half of the settings in OverConn.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(knownFields{encoding.GetCodecV2(grpcproto.Name)}),
		grpc.MaxRecvMsgSize(maxRequestBytes), grpc.MaxConcurrentStreams(maxStreams), grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(4 * windowBytes),
		// Buffers are per connection, and a server has one for each agent.
		grpc.ReadBufferSize(1 << 10),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute, Time: 10 * time.Second, Timeout: 10 * time.Second}),
	}
}

// knownFields drops the fields of a request that this release does not know, such as a newer agent may
// send. If they got into Raft's log, every server would stop at them.
type knownFields struct{ encoding.CodecV2 }

func (knownFields) Unmarshal(data mem.BufferSlice, into any) error {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(whole.ReadOnlyData(), into.(proto.Message))
}

// OverConn speaks gRPC on a connection that is already made, and never makes another:
// gRPC's own reconnecting is too slow, and would hide that a link ended.
func OverConn(conn net.Conn) (*grpc.ClientConn, error) {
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
			return Decode(invoke(sendLimitable(ctx), method, request, reply, cc, options...))
		}),
	)
}

// Restamp returns a copy of a query with another clock reading.
func Restamp(q *pb.Query, clock time.Duration) *pb.Query {
	return &pb.Query{
		Topic: q.Topic, Token: q.Token, Consistency: q.Consistency, Cursor: q.Cursor,
		Epoch: q.Epoch, Since: q.Since, Clock: int64(clock), PieceBytes: q.PieceBytes,
	}
}
