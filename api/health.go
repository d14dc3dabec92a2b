package api

import "context"

// Health holds the routes under /v1/health.
type Health struct{ c *Client }

// Health returns the routes under /v1/health.
func (c *Client) Health() Health { return Health{c} }

// Service lists the instances of a service with their nodes and checks. Set
// Query.Passing for only those that should get traffic.
func (h Health) Service(ctx context.Context, name string, q Query) ([]ServiceEntry, QueryMeta, error) {
	return read[[]ServiceEntry](ctx, h.c, route("health/service", name), q)
}

// Checks lists the checks of a service's instances, without those of their nodes.
func (h Health) Checks(ctx context.Context, service string, q Query) ([]HealthCheck, QueryMeta, error) {
	return read[[]HealthCheck](ctx, h.c, route("health/checks", service), q)
}

// Node lists every check on a node.
func (h Health) Node(ctx context.Context, node string, q Query) ([]HealthCheck, QueryMeta, error) {
	return read[[]HealthCheck](ctx, h.c, route("health/node", node), q)
}

// State lists the checks that have a status, or all of them for StatusAny.
func (h Health) State(ctx context.Context, status string, q Query) ([]HealthCheck, QueryMeta, error) {
	return read[[]HealthCheck](ctx, h.c, route("health/state", status), q)
}

// Instances lists every instance of every service, with its checks.
func (h Health) Instances(ctx context.Context, q Query) ([]ServiceEntry, QueryMeta, error) {
	return read[[]ServiceEntry](ctx, h.c, "health/instances", q)
}
