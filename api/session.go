package api

import (
	"context"
	"encoding/json"
	"time"
)

// What becomes of a session's keys at its end.
const (
	BehaviorRelease = "release"
	BehaviorDelete  = "delete"
)

// Session holds locks for as long as it is renewed, and its node and checks are healthy.
type Session struct {
	// ID and the indexes are the servers' to set.
	ID   string
	Name string
	// Node is the agent's own unless it is given.
	Node string
	// LockDelay keeps its keys from being locked after its end. It is 15 s unless it is given.
	LockDelay *LockDelay
	Behavior  string
	// TTL, such as "10s", ends it twice that long after its last renewal.
	TTL string
	// It ends when any of these checks is critical. NodeChecks has SerfCheckID unless it is given, or Checks is an empty list.
	Checks        []string `json:",omitzero"`
	NodeChecks    []string
	ServiceChecks []SessionCheck
	Namespace     string `json:",omitempty"`
	Partition     string `json:",omitempty"`
	CreateIndex   uint64
	ModifyIndex   uint64
}

// SessionCheck names a check of a service.
type SessionCheck struct {
	ID        string
	Namespace string `json:",omitempty"`
}

// LockDelay is written as nanoseconds. It is read as a Duration is, except that a number under 1000 counts seconds, as in Consul.
type LockDelay time.Duration

// UnmarshalJSON implements json.Unmarshaler.
func (d *LockDelay) UnmarshalJSON(data []byte) error {
	var number int64
	if json.Unmarshal(data, &number) == nil && number >= 0 && number < 1000 {
		*d = LockDelay(time.Duration(number) * time.Second)
		return nil
	}
	return (*Duration)(d).UnmarshalJSON(data)
}

// Sessions holds the routes under /v1/session.
type Sessions struct{ c *Client }

// Sessions returns the routes under /v1/session.
func (c *Client) Sessions() Sessions { return Sessions{c} }

// Create begins a session, and returns its ID.
func (s Sessions) Create(ctx context.Context, session Session) (string, error) {
	created, err := write[Session](ctx, s.c, "session/create", session)
	return created.ID, err
}

// Renew starts a session's time over. It fails with a 404 for one that has ended.
func (s Sessions) Renew(ctx context.Context, id string) error {
	return s.c.put(ctx, route("session/renew", id), nil, nil)
}

// Destroy ends a session, if it has not ended.
func (s Sessions) Destroy(ctx context.Context, id string) error {
	return s.c.put(ctx, route("session/destroy", id), nil, nil)
}

// Info gives nil for a session that has ended.
func (s Sessions) Info(ctx context.Context, id string, q Query) (*Session, QueryMeta, error) {
	found, meta, err := read[[]Session](ctx, s.c, route("session/info", id), q)
	if len(found) == 0 {
		return nil, meta, err
	}
	return &found[0], meta, err
}

// List returns every session.
func (s Sessions) List(ctx context.Context, q Query) ([]Session, QueryMeta, error) {
	return read[[]Session](ctx, s.c, "session/list", q)
}

// Node returns the sessions of a node.
func (s Sessions) Node(ctx context.Context, node string, q Query) ([]Session, QueryMeta, error) {
	return read[[]Session](ctx, s.c, route("session/node", node), q)
}
