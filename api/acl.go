package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
)

// ACL holds the routes under /v1/acl.
type ACL struct{ c *Client }

// ACL returns the routes under /v1/acl.
func (c *Client) ACL() ACL { return ACL{c} }

// Bootstrap creates the first management token. An empty secret is generated.
func (a ACL) Bootstrap(ctx context.Context, secret string) (ACLToken, error) {
	return write[ACLToken](ctx, a.c, "acl/bootstrap", ACLBootstrapRequest{BootstrapSecret: secret})
}

// CreateToken creates a token and returns it as stored.
func (a ACL) CreateToken(ctx context.Context, token ACLToken) (ACLToken, error) {
	return write[ACLToken](ctx, a.c, "acl/token", token)
}

// UpdateToken replaces the token that has the same AccessorID.
func (a ACL) UpdateToken(ctx context.Context, token ACLToken) (ACLToken, error) {
	if token.AccessorID == "" {
		return ACLToken{}, errors.New("the token to update has no AccessorID")
	}
	return write[ACLToken](ctx, a.c, route("acl/token", token.AccessorID), token)
}

// DeleteToken deletes a token.
func (a ACL) DeleteToken(ctx context.Context, accessorID string) error {
	return a.c.send(ctx, request{method: http.MethodDelete, path: route("acl/token", accessorID)})
}

// Token reads a token.
func (a ACL) Token(ctx context.Context, accessorID string, q Query) (ACLToken, QueryMeta, error) {
	return read[ACLToken](ctx, a.c, route("acl/token", accessorID), q)
}

// SelfToken reads the token that the request is made with.
func (a ACL) SelfToken(ctx context.Context, q Query) (ACLToken, QueryMeta, error) {
	return read[ACLToken](ctx, a.c, "acl/token/self", q)
}

// CloneToken creates a token with the permissions of another. An empty
// description keeps the original's.
func (a ACL) CloneToken(ctx context.Context, accessorID, description string) (ACLToken, error) {
	return write[ACLToken](ctx, a.c, route("acl/token", accessorID)+"/clone", ACLToken{Description: description})
}

// Tokens lists the tokens.
func (a ACL) Tokens(ctx context.Context, q Query) ([]ACLToken, QueryMeta, error) {
	return read[[]ACLToken](ctx, a.c, "acl/tokens", q)
}

// CreatePolicy creates a policy and returns it as stored.
func (a ACL) CreatePolicy(ctx context.Context, policy ACLPolicy) (ACLPolicy, error) {
	return write[ACLPolicy](ctx, a.c, "acl/policy", policy)
}

// UpdatePolicy replaces the policy that has the same ID.
func (a ACL) UpdatePolicy(ctx context.Context, policy ACLPolicy) (ACLPolicy, error) {
	if policy.ID == "" {
		return ACLPolicy{}, errors.New("the policy to update has no ID")
	}
	return write[ACLPolicy](ctx, a.c, route("acl/policy", policy.ID), policy)
}

// DeletePolicy deletes a policy.
func (a ACL) DeletePolicy(ctx context.Context, id string) error {
	return a.c.send(ctx, request{method: http.MethodDelete, path: route("acl/policy", id)})
}

// Policy reads a policy.
func (a ACL) Policy(ctx context.Context, id string, q Query) (ACLPolicy, QueryMeta, error) {
	return read[ACLPolicy](ctx, a.c, route("acl/policy", id), q)
}

// PolicyByName reads a policy by its name.
func (a ACL) PolicyByName(ctx context.Context, name string, q Query) (ACLPolicy, QueryMeta, error) {
	return read[ACLPolicy](ctx, a.c, route("acl/policy/name", name), q)
}

// Policies lists the policies.
func (a ACL) Policies(ctx context.Context, q Query) ([]ACLPolicySummary, QueryMeta, error) {
	return read[[]ACLPolicySummary](ctx, a.c, "acl/policies", q)
}

// CreateRole creates a role and returns it as stored.
func (a ACL) CreateRole(ctx context.Context, role ACLRole) (ACLRole, error) {
	return write[ACLRole](ctx, a.c, "acl/role", role)
}

// UpdateRole replaces the role that has the same ID.
func (a ACL) UpdateRole(ctx context.Context, role ACLRole) (ACLRole, error) {
	if role.ID == "" {
		return ACLRole{}, errors.New("the role to update has no ID")
	}
	return write[ACLRole](ctx, a.c, route("acl/role", role.ID), role)
}

// DeleteRole deletes a role.
func (a ACL) DeleteRole(ctx context.Context, id string) error {
	return a.c.send(ctx, request{method: http.MethodDelete, path: route("acl/role", id)})
}

// Role reads a role.
func (a ACL) Role(ctx context.Context, id string, q Query) (ACLRole, QueryMeta, error) {
	return read[ACLRole](ctx, a.c, route("acl/role", id), q)
}

// RoleByName reads a role by its name.
func (a ACL) RoleByName(ctx context.Context, name string, q Query) (ACLRole, QueryMeta, error) {
	return read[ACLRole](ctx, a.c, route("acl/role/name", name), q)
}

// Roles lists the roles.
func (a ACL) Roles(ctx context.Context, q Query) ([]ACLRole, QueryMeta, error) {
	return read[[]ACLRole](ctx, a.c, "acl/roles", q)
}

// ExpandedToken reads a token with its policies and roles.
func (a ACL) ExpandedToken(ctx context.Context, accessorID string, q Query) (ACLExpandedToken, QueryMeta, error) {
	return call[ACLExpandedToken](ctx, a.c, request{
		method: http.MethodGet, path: route("acl/token", accessorID), params: url.Values{"expanded": {"true"}}, query: q,
	})
}

// Templates lists the templated policies, by name.
func (a ACL) Templates(ctx context.Context, q Query) (map[string]ACLTemplate, error) {
	return get[map[string]ACLTemplate](ctx, a.c, "acl/templated-policies", q)
}

// Template reads a templated policy.
func (a ACL) Template(ctx context.Context, name string, q Query) (ACLTemplate, error) {
	return get[ACLTemplate](ctx, a.c, route("acl/templated-policy/name", name), q)
}

// PreviewTemplate gives the policy that a template stands for with some variables. It stores nothing.
func (a ACL) PreviewTemplate(ctx context.Context, name string, variables ACLTemplateVariables) (ACLPolicy, error) {
	policy, _, err := call[ACLPolicy](ctx, a.c, request{method: http.MethodPost, path: route("acl/templated-policy/preview", name), body: variables})
	return policy, err
}
