// Package kv carries an agent's requests for keys and sessions to the servers. It keeps no copy of either: requests
// that come together share a call, and all blocking queries share a stream.
package kv

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/batch"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpcclient"
)

const (
	// A call that is slower than this no longer holds up the next.
	patience    = 20 * time.Millisecond
	maxInFlight = 16
)

var (
	errBusy    = errkind.Errorf(errkind.ErrRateLimited, "this agent has too many requests for keys waiting; try again in a second")
	errStopped = errkind.Errorf(errkind.ErrUnavailable, "this agent is stopping")
)

// Servers is what a Client needs of an rpcclient.Client.
type Servers interface {
	WriteKeys(context.Context, *pb.KeyWrites) (*pb.Outcomes, error)
	ReadKeys(ctx context.Context, queries *pb.KeyQueries, admit func(*pb.KeyAnswers) error) ([]*pb.KeyAnswers, error)
	WatchKeys(context.Context, rpcclient.KeyWatches) error
}

// Client is safe for concurrent use.
type Client struct {
	servers Servers
	logger  *slog.Logger
	writes  *batch.Queue[*pb.KeyWrite, *pb.Outcome]
	readers *readers
	watches *watches
}

// New returns a Client that sends nothing until Run.
func New(servers Servers, logger *slog.Logger) *Client {
	c := &Client{servers: servers, logger: logger, readers: newReaders(servers), watches: newWatches()}
	c.writes = batch.New(batch.Options[*pb.KeyWrite, *pb.Outcome]{
		Send: c.send, Size: func(write *pb.KeyWrite) batch.Size { return batch.Size{Items: 1, Bytes: proto.Size(write)} },
		Batch: batch.Size{Items: 1024, Bytes: 1 << 20}, Waiting: batch.Size{Items: 1 << 15, Bytes: 64 << 20},
		InFlight: maxInFlight, Patience: patience, Full: errBusy, Stopped: errStopped,
	})
	return c
}

// Run carries requests until ctx ends.
func (c *Client) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { c.writes.Run(ctx) })
	for _, queue := range c.readers.lanes {
		parts.Go(func() { queue.Run(ctx) })
	}
	c.watches.follow(ctx, c.servers, c.logger)
}

// Write has the leader commit a transaction.
func (c *Client) Write(ctx context.Context, token string, transaction *pb.Transaction) (*pb.Outcome, error) {
	return c.writes.Do(ctx, &pb.KeyWrite{Token: token, Transaction: transaction})
}

func (c *Client) send(ctx context.Context, writes []*pb.KeyWrite) ([]*pb.Outcome, error) {
	reply, err := c.servers.WriteKeys(ctx, &pb.KeyWrites{Writes: writes})
	if err == nil && len(reply.Outcomes) != len(writes) {
		return nil, errkind.ErrUncertain
	}
	return reply.GetOutcomes(), err
}
