package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// ChunkBytes is the most of a snapshot that travels in one message.
const ChunkBytes = 256 << 10

// Explain asks what led to the statuses of a service's instances, or of what is on a node.
func (c *Client) Explain(ctx context.Context, topic *pb.Topic, token string) (*pb.Explanation, error) {
	return hedged[*pb.Explanation]{
		secondBest: func(explanation *pb.Explanation) bool { return explanation.Answer.GetIsolated() },
		call: func(ctx context.Context, l *Link, _ func()) (*pb.Explanation, error) {
			return l.Explain(ctx, &pb.Query{Topic: topic, Token: token})
		},
	}.run(ctx, c)
}

// Operate makes an operator's request. One that changes something is not repeated.
func (c *Client) Operate(ctx context.Context, request *pb.OperatorRequest) (*pb.OperatorReply, error) {
	if request.Operation == pb.Operation_REMOVE_PEER || request.Operation == pb.Operation_TRANSFER_LEADER {
		return once(ctx, c, func(ctx context.Context, l *Link) (*pb.OperatorReply, error) { return l.Operate(ctx, request) })
	}
	return hedged[*pb.OperatorReply]{call: func(ctx context.Context, l *Link, _ func()) (*pb.OperatorReply, error) {
		return l.Operate(ctx, request)
	}}.run(ctx, c)
}

// direct waits for a link to the leader or, if any will do, to a server that has caught up. Snapshots are too large to relay.
func (c *Client) direct(ctx context.Context, anyServer bool) (*Link, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		changed := c.Changed()
		for _, l := range c.Links() {
			if l.News().Ready && (anyServer || l.Server.Id == c.News().GetLeader()) {
				return l, nil
			}
		}
		if !wake.Wait(ctx, changed, Patience) {
			return nil, c.Unavailable(errors.New("this agent: it has no link to the leader"))
		}
	}
}

// SaveSnapshot returns an archive of the catalog, and its Raft index. The reader lasts as long as ctx.
func (c *Client) SaveSnapshot(ctx context.Context, request *pb.SnapshotRequest) (archive io.Reader, index uint64, err error) {
	l, err := c.direct(ctx, request.Stale)
	if err != nil {
		return nil, 0, err
	}
	stream, err := l.SaveSnapshot(ctx, request)
	var first *pb.Chunk
	if err == nil {
		first, err = stream.Recv()
	}
	if err = decode(err); err != nil && !Final(err) {
		err = c.Unavailable(fmt.Errorf("%s: %w", l.Server.Name, err))
	}
	if err != nil {
		return nil, 0, err
	}
	return ChunkReader(stream.Recv), first.Index, nil
}

// RestoreSnapshot has the leader replace the catalog with an archive.
// Its error is an api.ErrNotRestored or an api.ErrMaybeRestored, and begins with that one's words.
func (c *Client) RestoreSnapshot(ctx context.Context, token string, archive io.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l, err := c.direct(ctx, false)
	if err != nil {
		return notRestored(err)
	}
	stream, err := l.RestoreSnapshot(ctx)
	if err != nil {
		return refusedRestore(l.Server.Name, decode(err))
	}
	return upload(stream, l.Server.Name, token, archive)
}

// upload relies on a server acting only once the stream has been closed.
func upload(stream pb.Registry_RestoreSnapshotClient, server, token string, archive io.Reader) error {
	err := stream.Send(&pb.Chunk{Token: token})
	if err == nil {
		_, err = io.Copy(ChunkWriter(stream.Send), archive)
	}
	if errors.Is(err, io.EOF) {
		// Send says no more than that when the call is over: the reason comes as its answer.
		_, err = stream.CloseAndRecv()
		return refusedRestore(server, decode(err))
	} else if err != nil {
		return notRestored(err)
	}
	_, err = stream.CloseAndRecv()
	switch err = decode(err); {
	case err == nil:
		return nil
	case Final(err):
		return refusedRestore(server, err)
	default:
		return fmt.Errorf("%w: %s: %s; it is safe to restore again", api.ErrMaybeRestored, server, err.Error())
	}
}

// refusedRestore is for a failure at a server, or on the way to it, that surely changed nothing.
func refusedRestore(server string, cause error) error {
	if Final(cause) && !errors.Is(cause, api.ErrNotRestored) {
		return notRestored(cause) // the token or the archive is at fault
	}
	return remoteError{kind: errors.Join(api.ErrNotRestored, ErrUnavailable), text: fmt.Sprintf("%v (server %s)", notRestored(cause), server)}
}

// notRestored says so once, whether or not a server already has.
func notRestored(cause error) error {
	words := api.ErrNotRestored.Error() + ": "
	return remoteError{kind: errors.Join(api.ErrNotRestored, cause), text: words + strings.TrimPrefix(fmt.Sprint(cause), words)}
}

// ChunkWriter sends what is written to it as chunks.
type ChunkWriter func(*pb.Chunk) error

func (send ChunkWriter) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, ChunkBytes) {
		// gRPC may still be using a message after Send.
		if err := send(&pb.Chunk{Data: slices.Clone(part)}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// ChunkReader reads the data of the chunks that receive gives.
func ChunkReader(receive func() (*pb.Chunk, error)) io.Reader { return &chunkReader{receive: receive} }

type chunkReader struct {
	receive func() (*pb.Chunk, error)
	unread  []byte
}

func (r *chunkReader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 {
		chunk, err := r.receive()
		if err != nil {
			return 0, err
		}
		r.unread = chunk.Data
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
