package kv

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	// The stream ends once it has had no watch for this long. An agent that watches nothing costs the servers nothing.
	idleAfter = 30 * time.Second
	// maxPerMessage keeps a message far below what a server takes.
	maxPerMessage = 256
)

// watches are an agent's blocking queries, as one server is told of them.
type watches struct {
	changed wake.One

	mu      sync.Mutex
	lastID  uint64
	byID    map[uint64]watch
	unsent  map[uint64]struct{}
	removed []uint64
	usedAt  time.Time
	hangUp  context.CancelFunc
}

type watch struct {
	given *pb.KeyWatch
	fired chan struct{}
}

func newWatches() *watches {
	return &watches{changed: wake.NewOne(), byID: map[uint64]watch{}, unsent: map[uint64]struct{}{}}
}

// await returns when the watch fires, or ctx ends.
func (w *watches) await(ctx context.Context, given *pb.KeyWatch) {
	id, fired := w.add(given)
	select {
	case <-fired:
	case <-ctx.Done():
		w.remove(id)
	}
}

func (w *watches) add(given *pb.KeyWatch) (id uint64, fired <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastID++
	w.byID[w.lastID], w.unsent[w.lastID] = watch{given, make(chan struct{})}, struct{}{}
	w.usedAt = time.Now()
	w.changed.Wake()
	return w.lastID, w.byID[w.lastID].fired
}

func (w *watches) remove(id uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, unsent := w.unsent[id]; !unsent {
		w.removed = append(w.removed, id)
		w.changed.Wake()
	}
	delete(w.byID, id)
	delete(w.unsent, id)
}

// Pending implements rpcclient.KeyWatches. A new server fires at once those that missed a change.
func (w *watches) Pending(all bool) (*pb.KeyWatchUp, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if all {
		for id := range w.byID {
			w.unsent[id] = struct{}{}
		}
	}
	up := &pb.KeyWatchUp{Add: map[uint64]*pb.KeyWatch{}, Remove: w.removed}
	w.removed = nil
	for id := range w.unsent {
		if len(up.Add) == maxPerMessage {
			w.changed.Wake()
			break
		}
		up.Add[id] = w.byID[id].given
		delete(w.unsent, id)
	}
	return up, w.changed
}

// Fire implements rpcclient.KeyWatches. The server's ticks call it with none.
func (w *watches) Fire(ids []uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range ids {
		if fired, found := w.byID[id]; found {
			close(fired.fired)
			delete(w.byID, id)
			delete(w.unsent, id)
		}
	}
	if len(w.byID) == 0 && time.Since(w.usedAt) > idleAfter {
		w.hangUp()
	}
}

// follow keeps a stream open while there are watches, until ctx ends.
func (w *watches) follow(ctx context.Context, servers Servers, logger *slog.Logger) {
	for ctx.Err() == nil {
		streaming, hangUp := context.WithCancel(ctx)
		if w.begin(hangUp) {
			err := servers.WatchKeys(streaming, w)
			logger.Debug("the stream of watches on keys ended", "error", err)
			wake.Wait(ctx, nil, rest)
		} else {
			wake.Wait(ctx, w.changed, time.Hour)
		}
		hangUp()
	}
}

// begin reports whether a stream is needed.
func (w *watches) begin(hangUp context.CancelFunc) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hangUp, w.removed = hangUp, nil
	return len(w.byID) > 0
}
