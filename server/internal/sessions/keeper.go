package sessions

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/batch"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	// Those that run out within one tick share their Raft entries.
	tickEvery   = 100 * time.Millisecond
	maxPerEntry = 1024
	// A lock need not wait for its passed delay to be swept.
	sweepEvery = time.Second
	askTimeout = time.Second
)

// errEnding has the agent ask again. By then the session is gone, or another leader has spared it.
var errEnding = errors.New("the session is being ended")

// Leader is what a Keeper needs of a consensus.Node.
type Leader interface {
	Raft
	ID() string
	Propose(*pb.Command) error
	Majority(ctx context.Context, agrees func(ctx context.Context, id string) bool) error
}

// Peer is a link to another server.
type Peer interface {
	HearRenewals(context.Context, *pb.Renewals, ...grpc.CallOption) (*pb.RenewalsHeard, error)
	ReportDeadlines(context.Context, *pb.DeadlinesRequest, ...grpc.CallOption) (*pb.Deadlines, error)
}

// Options are a Keeper's collaborators.
type Options struct {
	Term    uint64
	Leader  Leader
	Timers  *Timers
	Catalog *catalog.Current
	// Peer gives nil for a server to which there is no link.
	Peer func(id string) Peer
	// Over reports whether a check with an expiry record has had no heartbeat since.
	Over   func(pb.AgentID, catalog.StoredCheck) bool
	Logger *slog.Logger
}

// Keeper renews and ends sessions during one term as leader.
type Keeper struct {
	Options
	renewals *batch.Queue[string, error]

	mu     sync.Mutex
	ending map[string]struct{} // decided, and not yet committed

	// These belong to Run.
	informed bool   // a majority has told its deadlines
	reviewed uint64 // the last expiry record that is known to end no session
	sweptAt  time.Time
}

// NewKeeper returns a Keeper that does nothing until Run.
func NewKeeper(options Options) *Keeper {
	k := &Keeper{Options: options, ending: map[string]struct{}{}}
	k.renewals = batch.New(batch.Options[string, error]{
		Send: k.spread, Size: func(string) batch.Size { return batch.Size{Items: 1} },
		Batch: batch.Size{Items: 4096}, Waiting: batch.Size{Items: catalog.MaxSessions}, InFlight: 1, Patience: askTimeout,
		Full: errkind.ErrOverloaded, Stopped: errkind.ErrNotLeader,
	})
	return k
}

// Renew returns once no leader can end a session before twice its TTL from now. An ID that is unknown only costs a round.
func (k *Keeper) Renew(ctx context.Context, id string) error {
	refusal, err := k.renewals.Do(ctx, id)
	return errors.Join(err, refusal)
}

// spread has a majority hear some renewals, and gives the refusal of each, if any.
func (k *Keeper) spread(ctx context.Context, ids []string) ([]error, error) {
	refusals, renewals := make([]error, len(ids)), &pb.Renewals{Term: k.Term}
	k.mu.Lock()
	for i, id := range ids {
		if _, ending := k.ending[id]; ending {
			refusals[i] = errEnding
		} else {
			renewals.Sessions = append(renewals.Sessions, id)
		}
	}
	err := k.Timers.Hear(k.Leader, renewals)
	k.mu.Unlock()
	if err != nil {
		return nil, errkind.ErrNotLeader
	}
	return refusals, k.askMajority(ctx, func() error { return nil }, func(ctx context.Context, peer Peer) error {
		_, err := peer.HearRenewals(ctx, renewals)
		return err
	})
}

func (k *Keeper) askMajority(ctx context.Context, self func() error, other func(context.Context, Peer) error) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return k.Leader.Majority(ctx, func(ctx context.Context, id string) bool {
		err := errors.New("there is no link to it")
		if id == k.Leader.ID() {
			err = self()
		} else if peer := k.Peer(id); peer != nil {
			err = other(ctx, peer)
		}
		if err != nil && ctx.Err() == nil {
			k.Logger.Debug("a server did not answer about sessions", "server", id, "error", err)
		}
		return err == nil
	})
}

func (k *Keeper) gatherDeadlines(ctx context.Context) error {
	take := func(report *pb.Deadlines, err error) error {
		if err == nil {
			k.Timers.learn(report)
		}
		return err
	}
	return k.askMajority(ctx, func() error { return take(k.Timers.Report(k.Leader, k.Term)) }, func(ctx context.Context, peer Peer) error {
		return take(peer.ReportDeadlines(ctx, &pb.DeadlinesRequest{Term: k.Term}))
	})
}

// Run ends the sessions that run out, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	renewing.Go(func() { k.renewals.Run(ctx) })
	for wake.Wait(ctx, nil, tickEvery) {
		if err := k.tick(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, errkind.ErrNotLeader) {
			k.Logger.Warn("cannot end sessions", "error", err)
		}
	}
}

func (k *Keeper) tick(ctx context.Context) error {
	state := k.Catalog.State()
	var gatherErr error
	if !k.informed && state.Counts().Sessions > 0 {
		gatherErr = k.gatherDeadlines(ctx)
		k.informed = gatherErr == nil
	}
	for ids := range slices.Chunk(k.decide(state), maxPerEntry) {
		if err := k.commit(&pb.SessionEnds{Sessions: ids}); err != nil {
			return err
		}
		k.Logger.Info("ended sessions whose TTL, or whose check's, ran out", "sessions", len(ids), "first", ids[0])
	}
	return errors.Join(gatherErr, k.sweep())
}

// decide lists the sessions to end. None of them is renewed from now on.
func (k *Keeper) decide(state *catalog.State) []string {
	over := k.withCheckOver(state)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.informed {
		over = append(over, k.Timers.overdue()...)
	}
	for _, id := range over {
		k.ending[id] = struct{}{}
	}
	return slices.Collect(maps.Keys(k.ending))
}

// withCheckOver goes by the leases too. An expiry record alone can be taken back, and the end of a session cannot.
func (k *Keeper) withCheckOver(state *catalog.State) (ids []string) {
	latest := max(state.ExpiryIndex, 1) // a snapshot may hold expiry records, and does not date them
	if latest == k.reviewed {
		return nil
	}
	k.reviewed = latest
	for session, check := range state.ExpiredSessionChecks() {
		k.reviewed = 0
		if k.Over(state.Node(session.Node).AgentID(), check) {
			ids = append(ids, session.Id)
		}
	}
	return ids
}

func (k *Keeper) commit(ends *pb.SessionEnds) error {
	if err := k.Leader.Propose(&pb.Command{Change: &pb.Command_SessionEnds{SessionEnds: ends}}); err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range ends.Sessions {
		delete(k.ending, id)
	}
	return nil
}

// sweep drops the records of lock delays that have passed.
func (k *Keeper) sweep() error {
	if time.Since(k.sweptAt) < sweepEvery {
		return nil
	}
	passed := k.Timers.passedDelays(maxPerEntry)
	if len(passed) < maxPerEntry {
		k.sweptAt = time.Now()
	}
	if len(passed) == 0 {
		return nil
	}
	return k.commit(&pb.SessionEnds{Delays: passed})
}
