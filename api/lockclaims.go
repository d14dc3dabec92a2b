package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Consul's client marks the keys of its locks and semaphores with these, and expects them on any that it shares.
const (
	mutexFlags     = 0x2ddccbc058a50c18
	semaphoreFlags = 0xe0f69a2baa414de0
)

// conflictError says that a lock's keys cannot be used as it was described.
type conflictError string

func (e conflictError) Error() string { return string(e) }

// transact gives the ModifyIndex of the last key that it wrote, or 0 if the keys were not as the steps require.
func transact(ctx context.Context, c *Client, steps ...KVOp) (uint64, error) {
	ops := make([]TxnOp, len(steps))
	for i := range steps {
		ops[i].KV = &steps[i]
	}
	outcome, err := c.Txn(ctx, ops, Query{})
	for _, failure := range outcome.Errors {
		switch {
		case strings.HasPrefix(failure.What, "invalid session"):
			return 0, fmt.Errorf("%w: its session ended", ErrLockLost)
		case !strings.HasPrefix(failure.What, "failed to "):
			return 0, conflictError(failure.What)
		}
	}
	if len(outcome.Results) == 0 {
		return 0, err
	}
	return outcome.Results[len(outcome.Results)-1].KV.ModifyIndex, nil
}

// mutex is the lock of one key.
type mutex struct {
	client  *Client
	options LockOptions
	session string
}

func (m mutex) try(ctx context.Context, q Query) (fence uint64, next Query, err error) {
	pair, meta, err := m.client.KV().Get(ctx, m.options.Key, q)
	switch {
	case err != nil:
		return 0, Query{}, err
	case pair == nil:
	case pair.Flags != mutexFlags:
		return 0, Query{}, conflictError(fmt.Sprintf("the key %q is in use, and not as a lock with one holder", pair.Key))
	case pair.Session != "" && pair.Session != m.session:
		return 0, Query{Index: meta.Index, Wait: lockWait}, nil
	}
	fence, err = transact(ctx, m.client, KVOp{Verb: VerbLock, Key: m.options.Key, Value: m.options.Value, Flags: mutexFlags, Session: m.session})
	return fence, Query{Index: meta.Index, Wait: lockRetry}, err
}

func (m mutex) holds(ctx context.Context, q Query) (bool, QueryMeta, error) {
	pair, meta, err := m.client.KV().Get(ctx, m.options.Key, q)
	return pair != nil && pair.Session == m.session, meta, err
}

func (m mutex) release(ctx context.Context) error {
	_, err := m.client.KV().Release(ctx, KVPair{Key: m.options.Key, Value: m.options.Value, Flags: mutexFlags, Session: m.session})
	return err
}

// semaphore has each contender lock a key that is named after its session, and lists the holders in one more key.
type semaphore struct {
	client  *Client
	options LockOptions
	session string
}

// roll is what a semaphore's keys say. Its exported fields are the value of the key that lists the holders.
type roll struct {
	Limit   int
	Holders map[string]bool

	index  uint64
	living map[string]bool
}

func (s semaphore) key(name string) string {
	return strings.TrimSuffix(s.options.Key, "/") + "/" + name
}

func (s semaphore) read(ctx context.Context, q Query) (roll, QueryMeta, error) {
	r := roll{Limit: s.options.Holders, Holders: map[string]bool{}, living: map[string]bool{}}
	pairs, meta, err := s.client.KV().List(ctx, s.key(""), q)
	for _, pair := range pairs {
		r.living[pair.Session] = true
		if pair.Key != s.key(".lock") {
			continue
		}
		r.index = pair.ModifyIndex
		if pair.Flags != semaphoreFlags || json.Unmarshal(pair.Value, &r) != nil || r.Holders == nil {
			return r, meta, conflictError(fmt.Sprintf("the key %q is in use, and not as a lock with several holders", pair.Key))
		}
	}
	return r, meta, err
}

func (s semaphore) write(ctx context.Context, r roll, with KVOp) (uint64, error) {
	value, err := json.Marshal(r)
	if err != nil {
		return 0, err
	}
	return transact(ctx, s.client, with, KVOp{Verb: VerbCAS, Key: s.key(".lock"), Value: value, Flags: semaphoreFlags, Index: r.index})
}

func (s semaphore) try(ctx context.Context, q Query) (fence uint64, next Query, err error) {
	r, meta, err := s.read(ctx, q)
	if err != nil {
		return 0, Query{}, err
	}
	if r.Limit != s.options.Holders {
		return 0, Query{}, conflictError(fmt.Sprintf("the lock at %q has a limit of %d holders, not %d", s.options.Key, r.Limit, s.options.Holders))
	}
	next = Query{Index: meta.Index, Wait: lockWait}
	for _, holder := range slices.Collect(maps.Keys(r.Holders)) {
		if r.living[holder] || holder == s.session {
			continue
		}
		// Its key can be locked only once its lock delay has passed, and by then its context has ended.
		passed, err := transact(ctx, s.client, KVOp{Verb: VerbLock, Key: s.key(holder), Session: s.session}, KVOp{Verb: VerbDelete, Key: s.key(holder)})
		if err != nil {
			return 0, Query{}, err
		}
		if passed > 0 {
			delete(r.Holders, holder)
		}
		next.Wait = lockRetry
	}
	r.Holders[s.session] = true
	if len(r.Holders) > r.Limit {
		return 0, next, nil
	}
	fence, err = s.write(ctx, r, KVOp{Verb: VerbLock, Key: s.key(s.session), Value: s.options.Value, Flags: semaphoreFlags, Session: s.session})
	return fence, Query{}, err
}

func (s semaphore) holds(ctx context.Context, q Query) (bool, QueryMeta, error) {
	r, meta, err := s.read(ctx, q)
	return r.Holders[s.session] && r.living[s.session], meta, err
}

func (s semaphore) release(ctx context.Context) error {
	for {
		r, _, err := s.read(ctx, Query{})
		if _, foreign := errors.AsType[conflictError](err); foreign || err == nil && !r.Holders[s.session] {
			return nil
		} else if err != nil {
			return err
		}
		delete(r.Holders, s.session)
		if index, err := s.write(ctx, r, KVOp{Verb: VerbDelete, Key: s.key(s.session)}); index > 0 || err != nil {
			return err
		}
	}
}
