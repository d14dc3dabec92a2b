package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	defaultLockTTL, defaultLockDelay = 15 * time.Second, 15 * time.Second
	// lockRetry is the pause after a call that failed, and between tries at a key whose lock delay runs.
	lockRetry = 250 * time.Millisecond
	// lockWait bounds each blocking query, so that a hung agent is asked again.
	lockWait = 30 * time.Second
)

// ErrLockLost is the cause of the end of a lock's context, unless Unlock ended it.
var ErrLockLost = errors.New("the lock is lost")

// LockOptions describe a lock. Consul's own locks and semaphores can share its keys.
type LockOptions struct {
	Key string
	// Holders, if above 1, is how many may hold it at once. Key is then a prefix, and all contenders must agree on the number.
	Holders int
	// Value is stored while it is held, and Name is its session's. Both are for people to read.
	Value []byte
	Name  string
	// Checks are IDs on the agent's node. The lock is lost when one is critical, and in any case when the node dies.
	Checks []string
	// TTL frees the lock twice this long after its holder fell silent on a living node. It is 15 s if zero.
	TTL time.Duration
	// LockDelay is how long a lost lock stays free of a new holder. It is also about the longest outage of the servers that a
	// holder rides out. It is 15 s if zero.
	LockDelay time.Duration
}

// Lock is one hold of a lock. Call Unlock, even after its context has ended.
type Lock struct {
	// Fence is higher for each later holder. Have what the lock guards refuse a lower one than it has seen: no context
	// stops a holder that was paused, or whose key was deleted.
	Fence uint64

	client  *Client
	options LockOptions
	session string
	claim   claim
	ctx     context.Context
	end     context.CancelCauseFunc
	tasks   sync.WaitGroup

	mu        sync.Mutex
	safeUntil time.Time
	expiry    *time.Timer // nil until it is held
}

// claim is a session's way to a lock with one holder, or with several.
type claim interface {
	// try waits as q says, and then takes the lock if it can. If not, its fence is 0 and next says what to wait for.
	try(ctx context.Context, q Query) (fence uint64, next Query, err error)
	holds(ctx context.Context, q Query) (bool, QueryMeta, error)
	release(ctx context.Context) error
}

// Lock waits until it holds a lock. ctx bounds only that wait, which rides out elections and outages once it has begun.
func (c *Client) Lock(ctx context.Context, options LockOptions) (*Lock, error) {
	options.TTL, options.LockDelay = cmp.Or(options.TTL, defaultLockTTL), cmp.Or(options.LockDelay, defaultLockDelay)
	options.Key = strings.TrimLeft(options.Key, "/")
	if options.Key == "" || options.TTL < 0 || options.LockDelay < 0 {
		return nil, errors.New("a lock needs a Key, and no negative TTL or LockDelay")
	}
	for {
		l, err := c.contend(ctx, options)
		if err != nil {
			return nil, err
		}
		err = l.acquire(ctx)
		if err == nil {
			return l, nil
		}
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), keepAliveTimeout)
		leaveErr := l.Unlock(leaving) // a try may have succeeded unseen
		cancel()
		if !errors.Is(err, ErrLockLost) {
			return nil, errors.Join(err, leaveErr)
		}
	}
}

// contend begins a session, and keeps it.
func (c *Client) contend(ctx context.Context, options LockOptions) (*Lock, error) {
	session := Session{Name: options.Name, TTL: options.TTL.String(), LockDelay: new(LockDelay(options.LockDelay))}
	if len(options.Checks) > 0 {
		session.Checks = options.Checks
	}
	if options.Holders > 1 {
		session.Behavior = BehaviorDelete
	}
	id, err := c.Sessions().Create(ctx, session)
	if err != nil {
		return nil, fmt.Errorf("begin a session: %w", err)
	}
	l := &Lock{client: c, options: options, session: id, claim: mutex{c, options, id}}
	if options.Holders > 1 {
		l.claim = semaphore{c, options, id}
	}
	l.ctx, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	l.tasks.Go(l.keepRenewing)
	return l, nil
}

// Context ends before the servers could give the lock to another, with a fifth of the LockDelay to spare.
func (l *Lock) Context() context.Context { return l.ctx }

// Unlock ends the context, and frees the lock for the next at once. Stop what it guards first.
func (l *Lock) Unlock(ctx context.Context) error {
	l.end(nil)
	l.tasks.Wait()
	if l.expiry != nil {
		l.expiry.Stop()
	}
	return errors.Join(l.claim.release(ctx), l.client.Sessions().Destroy(ctx, l.session))
}

func (l *Lock) acquire(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.ctx, func() { cancel(context.Cause(l.ctx)) })()
	for q := (Query{}); ctx.Err() == nil; {
		asked := time.Now()
		trying, stop := context.WithTimeout(ctx, 2*lockWait)
		fence, next, err := l.claim.try(trying, q)
		stop()
		switch {
		case fence > 0:
			return l.hold(fence, asked)
		case err != nil && !passes(err):
			return err
		case err != nil:
			pause(ctx, lockRetry)
		}
		q = next
	}
	return context.Cause(ctx)
}

// passes reports whether a call may work if it is only repeated.
func passes(err error) bool {
	code := StatusCode(err)
	if _, conflict := errors.AsType[conflictError](err); conflict || errors.Is(err, ErrLockLost) || code == http.StatusInsufficientStorage {
		return false
	}
	return code == 0 || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

func (l *Lock) hold(fence uint64, asked time.Time) error {
	l.extend(asked)
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Until(l.safeUntil) <= 0 {
		return fmt.Errorf("%w before it could be used", ErrLockLost)
	}
	l.Fence = fence
	l.expiry = time.AfterFunc(time.Until(l.safeUntil), func() { l.end(fmt.Errorf("%w: the servers did not renew it in time", ErrLockLost)) })
	l.tasks.Go(l.keepWatching)
	return nil
}

// extend takes word that the session lived after some moment. Whatever ends it then, its lock delay follows.
func (l *Lock) extend(livedAt time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := livedAt.Add(l.options.LockDelay * 4 / 5); until.After(l.safeUntil) {
		l.safeUntil = until
	}
	if l.expiry != nil {
		l.expiry.Reset(time.Until(l.safeUntil))
	}
}

func (l *Lock) keepRenewing() {
	every := min(l.options.TTL, l.options.LockDelay) / 5
	for wait := every; pause(l.ctx, wait); {
		asked := time.Now()
		renewing, cancel := context.WithTimeout(l.ctx, max(every, time.Second))
		err := l.client.Sessions().Renew(renewing, l.session)
		cancel()
		switch {
		case err == nil:
			l.extend(asked)
			wait = every
		case passes(err):
			wait = min(every, lockRetry)
		default:
			l.end(fmt.Errorf("%w: %w", ErrLockLost, err))
		}
	}
}

// keepWatching only brings the news sooner. It is the renewals that bound the hold.
func (l *Lock) keepWatching() {
	for q := (Query{Wait: lockWait}); l.ctx.Err() == nil; {
		held, meta, err := l.claim.holds(l.ctx, q)
		if err != nil {
			pause(l.ctx, lockRetry)
		} else if !held {
			l.end(fmt.Errorf("%w: its session ended, or its key was changed", ErrLockLost))
		}
		q.Index = meta.Index
	}
}

// pause reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
