package views

import (
	"context"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/rpc"
)

// oldViewPatience is how long a cached read waits for a server when it has an old view to fall back on.
const oldViewPatience = 500 * time.Millisecond

// Mode says how fresh a read must be. No mode serves a TTL check past its time, except by Request.StaleIfError.
type Mode int

// The modes, named as the HTTP API's parameters are.
const (
	// Default asks the leader whether the view is current.
	Default Mode = iota
	// Consistent also has the leader confirm with a majority that it leads.
	Consistent
	// Stale uses a good view as it is.
	Stale
	// Cached is like Stale, and falls back on an old view when no server answers.
	Cached
)

func (m Mode) consistency() pb.Consistency {
	switch m {
	case Default:
		return pb.Consistency_LEADER
	case Consistent:
		return pb.Consistency_CONSISTENT
	default:
		return pb.Consistency_STALE
	}
}

// Request is one read.
type Request struct {
	Topic catalog.Topic
	// Token must be empty while ACLs are off, so that all readers share a view.
	Token string
	Mode  Mode

	// With an Index above 0, the read blocks for up to Wait, until the view has a higher index or changes.
	Index uint64
	Wait  time.Duration

	// In Cached mode an old view is served if it holds no live TTL check and is no older than MaxAge,
	// which is 0 for no limit. It is also served, whatever it holds, if it is no older than StaleIfError.
	MaxAge, StaleIfError time.Duration
}

// Result is the answer to a read.
type Result struct {
	*Snapshot
	KnownLeader bool
	// LastContact is how long before it answered the server had heard from the leader.
	LastContact time.Duration
	// Hit means that no server had to be asked.
	Hit bool
	// Age is 0 unless an old view is served.
	Age time.Duration
}

// Read answers a request. Its error is a server's, such as acl.ErrNotFound, or wraps rpc.ErrUnavailable.
func (v *Views) Read(ctx context.Context, request Request) (Result, error) {
	w, err := v.acquire(viewKey{request.Topic, request.Token})
	if err != nil {
		return Result{}, err
	}
	defer v.release(w)
	if request.Index > 0 {
		return w.block(ctx, request)
	}
	return w.read(ctx, request, rpc.Patience)
}

// read answers without waiting for a change, but waits up to patience for a server.
func (w *view) read(ctx context.Context, request Request, patience time.Duration) (Result, error) {
	consistency := request.Mode.consistency()
	if consistency == pb.Consistency_STALE {
		result, good := w.current()
		if result.Hit = true; good {
			w.views.subscribed.add(w)
			return result, nil
		}
		if request.accepts(result) {
			patience = min(patience, oldViewPatience)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := w.ask(ctx, consistency)
		result, good := w.current()
		switch {
		case rpc.Final(err):
			return Result{}, err
		case err == nil && good:
			if consistency == pb.Consistency_STALE {
				w.views.subscribed.add(w)
			}
			return result, nil
		case ctx.Err() == nil && w.views.ctx.Err() == nil:
		case request.accepts(result):
			result.Hit, result.KnownLeader = true, false
			return result, nil
		default:
			return Result{}, w.views.servers.Unavailable(nil)
		}
	}
}

// accepts reports whether an old view may be served when no server answers.
func (r Request) accepts(old Result) bool {
	if r.Mode != Cached || old.Snapshot == nil {
		return false
	}
	return old.leased == 0 && (r.MaxAge == 0 || old.Age <= r.MaxAge) || r.StaleIfError > 0 && old.Age <= r.StaleIfError
}

// block waits for a change. It rides out elections and outages: only the state at its end can fail it.
func (w *view) block(ctx context.Context, request Request) (Result, error) {
	waiting, cancel := context.WithTimeout(ctx, request.Wait)
	defer cancel()

	// A caller who already has what the view holds needs no word from the leader to go on waiting.
	first, good := w.current()
	if !good || first.Index != request.Index {
		var err error
		if first, err = w.read(ctx, request, max(request.Wait, rpc.Patience)); err != nil || first.Index > request.Index {
			return first, err
		}
	}

	for waiting.Err() == nil {
		changed := w.changed.Next()
		result, good := w.current()
		if !good {
			if err := w.ask(waiting, pb.Consistency_STALE); rpc.Final(err) || err != nil && w.views.ctx.Err() != nil {
				return Result{}, err
			}
			continue
		}
		if result.Index != first.Index {
			break
		}
		w.views.subscribed.add(w)
		select {
		case <-changed:
		case <-waiting.Done():
		}
	}

	if request.Mode == Default {
		request.Mode = Stale // the view follows the leader
	}
	return w.read(ctx, request, rpc.Patience)
}
