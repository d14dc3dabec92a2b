package views

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

// unfollowedLife is how long an answer may be used again while its view is not followed. Bad news must
// reach a reader within 250 ms, and may take 50 of those to reach the server.
const unfollowedLife = 100 * time.Millisecond

// view is one topic as one token sees it.
type view struct {
	views *Views
	key   viewKey

	// Guarded by views.mu.
	readers  int
	lastRead time.Duration

	bytes        atomic.Int64
	subscription atomic.Uint64 // 0 while it is not followed
	changed      wake.All      // its content changed, or it stopped being good

	mu       sync.Mutex
	snapshot *Snapshot  // nil until the first answer
	last     *pb.Answer // the newest answer, less its entries
	since    uint64     // no server behind this index may answer
	lapse    *time.Timer
	lanes    [pb.Consistency_CONSISTENT + 1]lane
}

// lane asks the servers at one consistency, one question at a time.
type lane struct{ inFlight, next *question }

type question struct {
	done chan struct{}
	err  error
	// limitable holds while a server may refuse all of its askers for their rate. It is fixed once the question has left.
	limitable bool
}

// current returns what the view holds, if anything, and whether that may be served.
func (w *view) current() (result Result, good bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.views.clock.Now()
	// An expired token may not have even an old view.
	if expires := time.Duration(w.last.GetTokenExpires()); w.snapshot == nil || expires != 0 && now >= expires {
		return Result{}, false
	}
	result = Result{
		Snapshot: w.snapshot, Mode: Stale, KnownLeader: w.last.KnownLeader, LastContact: time.Duration(w.last.LastContact),
	}
	age := now - time.Duration(w.last.AsOf)
	result.staleness = result.LastContact + age
	good = now < time.Duration(w.last.GoodUntil)
	if !good {
		// What its server said of the leader has run out with the view.
		result.Age, result.KnownLeader, result.LastContact = age, false, result.staleness
	}
	return result, good
}

// distrustIfUnfollowed ends the life of a view to which no server has been sending changes, unless it is very new.
func (w *view) distrustIfUnfollowed() {
	if w.subscription.Load() != 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := int64(w.views.clock.Now()); w.last != nil && now-w.last.AsOf > int64(unfollowedLife) {
		w.last.GoodUntil = min(w.last.GoodUntil, now)
	}
}

// ask returns once a server has answered. Callers share a question that has not left yet or, if any server will do, one that has.
func (w *view) ask(ctx context.Context, consistency pb.Consistency) error {
	limitable := rpc.IsLimitable(ctx)
	w.mu.Lock()
	l := &w.lanes[consistency]
	q := l.next
	switch {
	case consistency == pb.Consistency_STALE && l.inFlight != nil && (limitable || !l.inFlight.limitable):
		q = l.inFlight
	case q == nil:
		q = &question{done: make(chan struct{}), limitable: limitable}
		l.next = q
		if l.inFlight == nil {
			w.views.tasks.Go(func() { w.drive(consistency) })
		}
	case !limitable:
		q.limitable = false
	}
	w.mu.Unlock()
	select {
	case <-q.done:
		return q.err
	case <-ctx.Done():
		return w.views.servers.Unavailable(nil)
	}
}

func (w *view) drive(consistency pb.Consistency) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := &w.lanes[consistency]
	for l.next != nil {
		q := l.next
		l.inFlight, l.next = q, nil
		q.err = w.fetchLocked(consistency, q.limitable)
		close(q.done)
		// Under load, let the readers go first, so that more of them share the next question.
		w.mu.Unlock()
		runtime.Gosched()
		w.mu.Lock()
	}
	l.inFlight = nil
}

// fetchLocked unlocks while it waits.
func (w *view) fetchLocked(consistency pb.Consistency, limitable bool) error {
	ctx := w.views.ctx
	if limitable {
		ctx = rpc.Limitable(ctx)
	}
	for {
		query := w.queryLocked(consistency)
		// A followed view only runs out when its server is in trouble.
		urgent := consistency == pb.Consistency_STALE && w.subscription.Load() != 0
		w.mu.Unlock()
		answer, err := w.views.servers.Fetch(ctx, query, urgent)
		w.mu.Lock()
		if rpc.Final(err) && !errors.Is(err, errkind.ErrRateLimited) {
			w.forgetLocked()
		}
		if answer.GetRewound() {
			w.views.subscribed.remove(w) // it waits for the lost index; the next read subscribes afresh
		}
		if err != nil || w.applyLocked(answer) {
			return err
		}
	}
}

func (w *view) queryLocked(consistency pb.Consistency) *pb.Query {
	return &pb.Query{
		Topic: w.key.topic.Proto(), Token: w.key.token, Consistency: consistency,
		Cursor: w.last.GetCursor(), Epoch: w.last.GetEpoch(), Since: w.since,
	}
}

// forgetLocked drops the content of a view whose token is no longer good.
func (w *view) forgetLocked() {
	w.snapshot, w.last = nil, nil
	w.bytes.Store(0)
	w.changed.Wake()
}

// applyLocked takes an answer, unless the view is newer. It returns false if the answer holds
// changes to something other than what the view has now.
func (w *view) applyLocked(answer *pb.Answer) bool {
	held, given := w.last.GetCursor(), answer.Cursor
	sameRights := held != nil && held.Rights == given.GetRights()
	sameFeed := sameRights && held.Feed == given.GetFeed()
	switch {
	case !answer.Whole && (!sameFeed || answer.From > held.Sequence):
		return false
	case w.last == nil || answer.Epoch != w.last.Epoch || answer.Rewound:
		w.since = 0
	case sameFeed && given.Sequence != held.Sequence:
		if given.Sequence < held.Sequence {
			return true
		}
	case answer.Applied < w.since, answer.Applied <= w.last.Applied && answer.AsOf < w.last.AsOf:
		return true
	}

	w.since = max(w.since, answer.Index)
	if w.last != nil && !sameRights {
		w.since = answer.Applied // a server that is behind would answer with the old rights
	}
	if next := w.snapshot.after(answer); next != w.snapshot {
		if next.Index == 0 {
			next.Index = w.views.indexes.next(w.key.topic, answer)
		}
		w.snapshot = next
		w.bytes.Store(next.bytes)
		w.changed.Wake()
	}
	answer.Entries, answer.Removed = nil, nil
	w.last = answer

	left := time.Duration(answer.GoodUntil) - w.views.clock.Now()
	if w.lapse == nil {
		w.lapse = time.AfterFunc(left, w.changed.Wake)
	} else {
		w.lapse.Reset(left)
	}
	return true
}
