package rpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestChunksAreBoundedAndOutlastTheWritersBuffer(t *testing.T) {
	var chunks []*pb.Chunk
	want := bytes.Repeat([]byte("muster!"), ChunkBytes/3)
	buffer := slices.Clone(want)
	stream := ChunkStream(func() (*pb.Chunk, error) {
		if len(chunks) == 0 {
			return nil, io.EOF
		}
		chunk := chunks[0]
		chunks = chunks[1:]
		return chunk, nil
	}, func(chunk *pb.Chunk) error {
		if len(chunk.Data) > ChunkBytes {
			t.Errorf("a chunk has %d bytes", len(chunk.Data))
		}
		chunks = append(chunks, &pb.Chunk{}, chunk) // an empty one is not the end
		return nil
	})
	_, err := stream.Write(buffer)
	must(t, err)
	clear(buffer)
	if got, err := io.ReadAll(stream); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the %d bytes that were read differ from the %d written (%v)", len(got), len(want), err)
	}
}

func TestRequestForAdmissionEndsOnlyWellWithEnter(t *testing.T) {
	for reply, want := range map[string]struct {
		waits   int
		entered bool
	}{"E": {0, true}, "WWE": {2, true}, "W": {1, false}, "HTTP/1.1 400": {0, false}} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer near.Close()
			go func() {
				if _, err := io.CopyN(io.Discard, far, 1); err != nil {
					t.Error(err)
				}
				if _, err := io.WriteString(far, reply); err != nil && want.entered {
					t.Error(err)
				}
			}()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			waits := 0
			if err := RequestAdmission(ctx, near, func() { waits++ }); (err == nil) != want.entered || waits != want.waits {
				t.Errorf("%q gave %v after %d waits, want %+v", reply, err, waits, want)
			}
		})
	}
}

func TestConnectionIsClosedWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := CloseWith(ctx, near).Read(make([]byte, 1)); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("a read gave %v", err)
		}
	})
}

// mirror says in its answer how a query arrived.
type mirror struct{ pb.UnimplementedRegistryServer }

func (mirror) Fetch(ctx context.Context, query *pb.Query) (*pb.Answer, error) {
	if len(query.ProtoReflect().GetUnknown()) > 0 {
		return nil, errors.New("an unknown field has reached a handler")
	}
	if SentAsLimitable(ctx) {
		return nil, Encode(errkind.ErrRateLimited)
	}
	return &pb.Answer{}, nil
}

func TestCallKeepsItsMarkAndLosesItsUnknownFields(t *testing.T) {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(ServerOptions()...)
	pb.RegisterRegistryServer(server, mirror{})
	served := make(chan error, 1)
	go func() { served <- server.Serve(port) }()
	conn, err := Dialer{From: netip.MustParseAddr("127.0.0.1")}.Dial(t.Context(), port.Addr().String())
	must(t, err)
	cc, err := OverConn(conn)
	must(t, err)
	defer func() {
		server.Stop()
		must(t, errors.Join(cc.Close(), <-served))
	}()

	client, query := pb.NewRegistryClient(cc), &pb.Query{}
	query.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 1}) // field 127, as from a newer agent
	_, err = client.Fetch(t.Context(), query)
	must(t, err)
	if _, err := client.Fetch(Limitable(t.Context()), query); !errors.Is(err, errkind.ErrRateLimited) {
		t.Errorf("a limitable call gave %v", err)
	}

	// A second connection would hide that the first has ended.
	must(t, conn.Close())
	for range 2 {
		if _, err := client.Fetch(t.Context(), query); err == nil || Final(err) {
			t.Errorf("with its connection closed, a call gave %v", err)
		}
	}
}

func TestRestampChangesOnlyTheClock(t *testing.T) {
	query := &pb.Query{Topic: &pb.Topic{}, Token: "t", Consistency: pb.Consistency_LEADER, Cursor: &pb.Cursor{}, Epoch: 1, Since: 2, Clock: 3}
	want := proto.CloneOf(query)
	want.Clock = 4
	if got := Restamp(query, 4); !proto.Equal(got, want) || query.Clock != 3 {
		t.Errorf("got %v from %v", got, query)
	}
}
