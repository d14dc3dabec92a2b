package api

import (
	"bytes"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// KVPair is a key with its value.
type KVPair struct {
	// LockIndex counts the holders that its lock has had.
	LockIndex uint64
	Key       string
	// Flags are the client's own. The servers only store them.
	Flags uint64
	Value []byte
	// Session holds its lock.
	Session     string `json:",omitempty"`
	CreateIndex uint64
	ModifyIndex uint64
}

// KV holds the routes under /v1/kv.
type KV struct{ c *Client }

// KV returns the routes under /v1/kv.
func (c *Client) KV() KV { return KV{c} }

func keyPath(key string) string { return "kv/" + strings.ReplaceAll(url.PathEscape(key), "%2F", "/") }

func readKeys[T any](ctx context.Context, c *Client, key string, params url.Values, q Query) ([]T, QueryMeta, error) {
	return call[[]T](ctx, c, request{method: http.MethodGet, path: keyPath(key), params: params, query: q, mayBeAbsent: true})
}

// Get gives nil for a key that does not exist. Its QueryMeta then still has an index to block on.
func (k KV) Get(ctx context.Context, key string, q Query) (*KVPair, QueryMeta, error) {
	pairs, meta, err := readKeys[KVPair](ctx, k.c, key, nil, q)
	if len(pairs) == 0 {
		return nil, meta, err
	}
	return &pairs[0], meta, err
}

// List returns the keys that start with a prefix, in order.
func (k KV) List(ctx context.Context, prefix string, q Query) ([]KVPair, QueryMeta, error) {
	return readKeys[KVPair](ctx, k.c, prefix, url.Values{"recurse": {""}}, q)
}

// Keys is List for the names alone. With a separator, each is cut after the first that follows the prefix.
func (k KV) Keys(ctx context.Context, prefix, separator string, q Query) ([]string, QueryMeta, error) {
	return readKeys[string](ctx, k.c, prefix, url.Values{"keys": {""}, "separator": {separator}}, q)
}

// Locks is List for the keys that have a holder, without their values.
func (k KV) Locks(ctx context.Context, prefix string, q Query) ([]KVPair, QueryMeta, error) {
	return readKeys[KVPair](ctx, k.c, prefix, url.Values{"locks": {""}}, q)
}

// Put sets a key's Value and Flags. It leaves the key's lock as it is.
func (k KV) Put(ctx context.Context, pair KVPair) error {
	_, err := k.put(ctx, pair, url.Values{})
	return err
}

// CAS is Put if the key still has the pair's ModifyIndex or, for 0, does not exist. It reports whether it did.
func (k KV) CAS(ctx context.Context, pair KVPair) (bool, error) {
	return k.put(ctx, pair, url.Values{"cas": {strconv.FormatUint(pair.ModifyIndex, 10)}})
}

// Acquire is Put if the pair's Session can take the key's lock, or has it. Client.Lock does all that a holder must.
func (k KV) Acquire(ctx context.Context, pair KVPair) (bool, error) {
	return k.put(ctx, pair, url.Values{"acquire": {pair.Session}})
}

// Release is Put if the pair's Session has the key's lock, which it gives up.
func (k KV) Release(ctx context.Context, pair KVPair) (bool, error) {
	return k.put(ctx, pair, url.Values{"release": {pair.Session}})
}

func (k KV) put(ctx context.Context, pair KVPair, params url.Values) (bool, error) {
	if pair.Flags != 0 {
		params.Set("flags", strconv.FormatUint(pair.Flags, 10))
	}
	done, _, err := call[bool](ctx, k.c, request{method: http.MethodPut, path: keyPath(pair.Key), params: params, stream: bytes.NewReader(pair.Value)})
	return done, err
}

// Delete removes a key, if there is one.
func (k KV) Delete(ctx context.Context, key string) error {
	return k.c.send(ctx, request{method: http.MethodDelete, path: keyPath(key)})
}

// DeleteCAS is Delete unless the key has another ModifyIndex. It reports whether the key is gone.
func (k KV) DeleteCAS(ctx context.Context, key string, modifyIndex uint64) (bool, error) {
	params := url.Values{"cas": {strconv.FormatUint(modifyIndex, 10)}}
	gone, _, err := call[bool](ctx, k.c, request{method: http.MethodDelete, path: keyPath(key), params: params})
	return gone, err
}

// DeleteTree removes every key that starts with a prefix.
func (k KV) DeleteTree(ctx context.Context, prefix string) error {
	return k.c.send(ctx, request{method: http.MethodDelete, path: keyPath(prefix), params: url.Values{"recurse": {""}}})
}
