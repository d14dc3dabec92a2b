package api

import "context"

// Status holds the routes under /v1/status.
type Status struct{ c *Client }

// Status returns the routes under /v1/status.
func (c *Client) Status() Status { return Status{c} }

// Leader returns the Raft address of the leader, or "" while there is none.
func (s Status) Leader(ctx context.Context, q Query) (string, error) {
	return get[string](ctx, s.c, "status/leader", q)
}

// Peers lists the Raft addresses of the servers.
func (s Status) Peers(ctx context.Context, q Query) ([]string, error) {
	return get[[]string](ctx, s.c, "status/peers", q)
}
