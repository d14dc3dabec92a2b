package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/rpc"
)

const (
	// progressEvery keeps an agent from trying another server while the leader works on its batch. It grows
	// with the agents' patience, or a leader with thousands of batches waiting would do little but report on them.
	progressEvery = 100 * time.Millisecond
	// maxBatchItems leaves agents room to send more than they do today.
	maxBatchItems = 1024
)

// flights are the batches that the leader is working on: at most one for each agent.
type flights struct {
	mu       sync.Mutex
	byHolder map[string]*flight
}

type flight struct {
	id     uint64
	done   chan struct{}
	result *pb.BatchResult
	err    error
}

// Sync applies an agent's batch.
func (s *service) Sync(batch *pb.Batch, stream pb.Registry_SyncServer) error {
	holder, err := s.holder(batch.Credential)
	if err != nil {
		return err
	}
	if len(batch.Items) > maxBatchItems {
		return catalog.Invalidf("the batch has %d items; the limit is %d", len(batch.Items), maxBatchItems)
	}
	var sendErr error
	progress := func() { sendErr = errors.Join(sendErr, stream.Send(&pb.SyncReply{})) }
	result, err := onLeader(stream.Context(), s.Server, batch.Relayed, func(*office) (*pb.BatchResult, error) {
		return s.await(stream.Context(), holder, batch, progress)
	}, func(ctx context.Context, leader *rpc.Link) (*pb.BatchResult, error) {
		batch.Relayed = true
		return leader.SendBatch(ctx, batch, progress)
	})
	if err != nil {
		return err
	}
	return errors.Join(sendErr, stream.Send(&pb.SyncReply{Result: result}))
}

// await starts work on a batch, or joins the work on its duplicate, and waits for the result.
func (s *Server) await(ctx context.Context, holder string, batch *pb.Batch, progress func()) (*pb.BatchResult, error) {
	ticker := time.NewTicker(progressEvery + s.slack()/10)
	defer ticker.Stop()
	for f := s.join(holder, batch); ; {
		select {
		case <-f.done:
			if f.id == batch.Id {
				return f.result, f.err
			}
			f = s.join(holder, batch)
		case <-ticker.C:
			progress()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// join returns the agent's flight, which is for this batch if there was none.
func (s *Server) join(holder string, batch *pb.Batch) *flight {
	s.flights.mu.Lock()
	defer s.flights.mu.Unlock()
	if f := s.flights.byHolder[holder]; f != nil {
		return f
	}
	if s.flights.byHolder == nil {
		s.flights.byHolder = map[string]*flight{}
	}
	f := &flight{id: batch.Id, done: make(chan struct{})}
	s.flights.byHolder[holder] = f
	s.tasks.Go(func() {
		f.result, f.err = s.applyBatch(holder, batch)
		s.flights.mu.Lock()
		defer s.flights.mu.Unlock()
		delete(s.flights.byHolder, holder)
		close(f.done)
	})
	return f
}

func (s *Server) applyBatch(holder string, batch *pb.Batch) (*pb.BatchResult, error) {
	state := s.Catalog()
	session := state.Session(holder)
	switch {
	case batch.Leave && session == nil:
		return &pb.BatchResult{}, nil
	case batch.Leave:
		return &pb.BatchResult{}, s.removeAgent(state.NodeOf(holder))
	case batch.Epoch == state.Epoch && session != nil && session.LastBatch == batch.Id:
		return &pb.BatchResult{LastBatch: batch.Id, Refusals: session.Refusals}, nil
	case batch.Epoch != state.Epoch || session.GetLastBatch() != batch.After:
		return &pb.BatchResult{Mismatch: true, LastBatch: session.GetLastBatch()}, nil
	}

	command, accepted := s.review(state, holder, batch)
	s.noteRefusals(state, batch, command.Refusals)
	if !accepted {
		return &pb.BatchResult{LastBatch: batch.After, Refusals: command.Refusals}, nil
	}
	switch err := s.propose(&pb.Command{Change: &pb.Command_Sync{Sync: command}}); {
	case errors.Is(err, catalog.ErrOutOfTurn):
		return &pb.BatchResult{Mismatch: true, LastBatch: s.Catalog().Session(holder).GetLastBatch()}, nil
	case err != nil:
		return nil, err
	}
	return &pb.BatchResult{LastBatch: batch.Id, Refusals: command.Refusals}, nil
}

// Compare checks an agent's digest, and lists what the catalog holds for it if they differ.
func (s *service) Compare(ctx context.Context, digest *pb.Digest) (*pb.Comparison, error) {
	holder, err := s.holder(digest.Credential)
	if err != nil {
		return nil, err
	}
	return onLeader(ctx, s.Server, digest.Relayed, func(*office) (*pb.Comparison, error) {
		state := s.Catalog()
		session := state.Session(holder)
		comparison := &pb.Comparison{Epoch: state.Epoch, LastBatch: session.GetLastBatch(), Failed: session.GetFailedAt() != 0}
		comparison.Stretch = uint32(1 + s.slack()/time.Second)
		if comparison.Equal = state.Digest(holder) == digest.Sum; !comparison.Equal {
			comparison.Held = state.Held(holder)
		}
		return comparison, nil
	}, func(ctx context.Context, leader *rpc.Link) (*pb.Comparison, error) {
		digest.Relayed = true
		return leader.Compare(ctx, digest)
	})
}
