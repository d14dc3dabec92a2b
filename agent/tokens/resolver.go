package tokens

import (
	"cmp"
	"context"
	"crypto/subtle"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/localstate"
)

const (
	// patience is the longest that a request waits for its token's rules.
	patience = time.Second
	// After a failure, requests with that token do not wait again for this long.
	restAfterFailure = 2 * time.Second
	// maxCached bounds the tokens that are remembered, and maxUnknown how many of them may be ones that do not exist.
	maxCached, maxUnknown = 10_000, 1_000
	// Each new token has reviewsEach others looked at, and asked about again if they were unused for reviewAfter.
	reviewsEach, reviewAfter = 3, time.Minute
)

const unresolvedAccessor = "unknown (no server can resolve it, so acl.down_policy decides)"

// Servers is what a Resolver needs of an rpcclient.Client.
type Servers interface {
	Resolve(ctx context.Context, token string) (*pb.ResolveReply, error)
	Connected() bool
}

// Options are a Resolver's settings.
type Options struct {
	Enabled  bool
	NodeName string
	// TTL is how long rules are used without asking again, if no ACL changes.
	TTL time.Duration
	// While no server answers, KeepCached goes on using the rules last seen. For other tokens, DownAllow decides.
	KeepCached, DownAllow bool
}

// Resolver finds out what a token may do.
type Resolver struct {
	options  atomic.Pointer[Options]
	store    *Store
	servers  Servers
	logger   *slog.Logger
	recovery *acl.Authorizer

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	changes changes
	// Tokens that exist are kept apart, so that a flood of bad ones cannot push them out.
	known, unknown *simplelru.LRU[string, *cached]
}

type cached struct {
	rights     *acl.Authorizer // nil if the token does not exist
	records    []uint64        // that the rights depend on
	generation uint64          // of the changes, when it was asked for
	fetched    time.Time       // zero until a server has answered
	expires    time.Time       // zero for never
	failed     time.Time
	asking     chan struct{} // closed when the question in flight ends
}

// NewResolver returns a Resolver. Close it once nothing calls it any more.
func NewResolver(options Options, store *Store, servers Servers, logger *slog.Logger) *Resolver {
	r := &Resolver{
		store: store, servers: servers, logger: logger,
		recovery: acl.NewAuthorizer("agent-recovery:"+options.NodeName, false, acl.AgentRecovery(options.NodeName)),
		known:    newCache(maxCached), unknown: newCache(maxUnknown),
	}
	r.options.Store(&options)
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// SetOptions puts new settings into effect, other than the NodeName.
func (r *Resolver) SetOptions(options Options) { r.options.Store(&options) }

// Enabled reports whether ACLs are on.
func (r *Resolver) Enabled() bool { return r.options.Load().Enabled }

// Close ends the questions in flight.
func (r *Resolver) Close() {
	r.cancel()
	r.tasks.Wait()
}

// Effective is the token to show the servers for a request that carried secret. It is empty while ACLs are off.
func (r *Resolver) Effective(secret string) string {
	if !r.Enabled() {
		return ""
	}
	return cmp.Or(secret, r.store.Get(Default))
}

// Invalidate makes all cached rules stale, because any ACL may have changed.
func (r *Resolver) Invalidate() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes.addAll()
}

// Forget drops the rules of a token that is known to be gone.
func (r *Resolver) Forget(secret string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known.Remove(secret)
}

// InvalidateRecords makes stale the rules that depend on some tokens, policies and roles, as the servers name them.
func (r *Resolver) InvalidateRecords(records []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes.add(records)
}

// Resolve says what a request that carried secret may do. Its only error is acl.ErrNotFound.
func (r *Resolver) Resolve(ctx context.Context, secret string) (localstate.Caller, error) {
	caller := localstate.Caller{Token: secret}
	token := r.Effective(secret)
	if !r.Enabled() {
		caller.Rights = acl.AllowAll()
		return caller, nil
	}
	if token != "" && subtle.ConstantTimeCompare([]byte(token), []byte(r.store.Get(Recovery))) == 1 {
		caller.Rights = r.recovery
		return caller, nil
	}

	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	arrived := r.generation()
	c, usable, answered := r.lookUp(token, arrived)
	for answered != nil {
		select {
		case <-answered:
			c, usable, answered = r.lookUp(token, arrived)
		case <-timeout.C:
			answered = nil
		case <-ctx.Done():
			answered = nil
		}
	}

	switch {
	case c.fetched.IsZero() || !usable && !r.options.Load().KeepCached:
		caller.Rights, caller.Unresolved = acl.NewAuthorizer(unresolvedAccessor, r.options.Load().DownAllow), true
	case c.rights == nil || !c.expires.IsZero() && time.Now().After(c.expires):
		return caller, acl.ErrNotFound
	default:
		caller.Rights = c.rights
	}
	return caller, nil
}

func (r *Resolver) generation() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changes.now
}

// lookUp returns what is known of a token, and asks for more if that is stale. The channel is nil unless the answer is worth waiting for.
// A request need not see the changes that came after it arrived, or a stream of them would keep it waiting.
func (r *Resolver) lookUp(token string, arrived uint64) (known cached, usable bool, answered <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, found := r.known.Get(token)
	if !found {
		c, found = r.unknown.Get(token)
	}
	if !found {
		c = &cached{}
		r.unknown.Add(token, c)
	}
	seen := !c.fetched.IsZero()
	unchanged := seen && (c.generation >= arrived || !r.changes.affect(c.generation, c.records))
	if unchanged && time.Since(c.fetched) < max(r.options.Load().TTL, patience) {
		return *c, true, nil
	}
	r.askLocked(token, c)
	resting := time.Since(c.failed) < restAfterFailure
	switch connected := r.servers.Connected(); {
	case connected && !resting && unchanged:
		return *c, true, nil // a link would have told of a change
	case resting, seen && !connected:
		return *c, false, nil
	default:
		return *c, false, c.asking
	}
}

func (r *Resolver) askLocked(token string, c *cached) {
	if c.asking == nil {
		c.asking = make(chan struct{})
		generation := r.changes.now
		r.tasks.Go(func() { r.ask(token, c, generation) })
	}
}

// reviewLocked finds deleted tokens, which nobody shows again, faster than new ones arrive.
// To drop idle ones unasked would lose rules that an outage needs.
func (r *Resolver) reviewLocked() {
	for range min(reviewsEach, r.known.Len()) {
		token, c, _ := r.known.GetOldest()
		if time.Since(c.fetched) <= reviewAfter {
			return
		}
		r.known.Get(token) // so that the next review looks at another
		if r.changes.affect(c.generation, c.records) {
			r.askLocked(token, c)
		}
	}
}

func (r *Resolver) ask(token string, c *cached, generation uint64) {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	asked := time.Now()
	reply, err := r.servers.Resolve(ctx, token)
	var rights *acl.Authorizer
	if reply.GetRights() != nil {
		rights, err = acl.Compile(reply.Rights)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	close(c.asking)
	c.asking = nil
	if err != nil {
		if c.failed.IsZero() && r.ctx.Err() == nil {
			r.logger.Warn("cannot resolve a token, so acl.down_policy decides", "error", err)
		}
		c.failed = time.Now()
		return
	}
	*c = cached{rights: rights, records: reply.GetRecords(), generation: generation, fetched: asked}
	if reply.GetExpiresIn() != 0 {
		c.expires = asked.Add(time.Duration(reply.ExpiresIn))
	}
	if rights == nil {
		r.known.Remove(token)
		r.unknown.Add(token, c)
		return
	}
	if !r.known.Contains(token) && r.ctx.Err() == nil {
		r.reviewLocked()
	}
	r.unknown.Remove(token)
	r.known.Add(token, c)
}

func newCache(size int) *simplelru.LRU[string, *cached] {
	cache, _ := simplelru.NewLRU[string, *cached](size, nil) // it fails only for a size below 1
	return cache
}
