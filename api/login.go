package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
)

// AuthMethodJWT is the one type of auth method.
const AuthMethodJWT = "jwt"

// ACLAuthMethod says which JWTs may be exchanged for a token.
type ACLAuthMethod struct {
	Name        string
	Type        string
	DisplayName string `json:",omitempty"`
	Description string `json:",omitempty"`
	// MaxTokenTTL is how long its tokens last, from a minute to a day. With none, they last until they log out.
	MaxTokenTTL   Duration `json:",omitempty"`
	TokenLocality string   `json:",omitempty"` // "local", which is the default, or "global"
	// TokenNameFormat gives its tokens their description. It may hold ${auth_method} and ${value.NAME}.
	TokenNameFormat string     `json:",omitempty"`
	Config          *JWTConfig `json:",omitempty"` // a listing leaves it out
	CreateIndex     uint64
	ModifyIndex     uint64

	// These belong to Consul features that Muster does not have.
	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
}

// JWTConfig needs exactly one of JWKSURL, JWTValidationPubKeys and OIDCDiscoveryURL. Keys and certificates are in PEM.
type JWTConfig struct {
	JWKSURL              string   `json:",omitempty"`
	JWKSCACert           string   `json:",omitempty"`
	JWTValidationPubKeys []string `json:",omitempty"`
	OIDCDiscoveryURL     string   `json:",omitempty"`
	OIDCDiscoveryCACert  string   `json:",omitempty"`

	JWTSupportedAlgs []string `json:",omitempty"` // RS256 if empty
	BoundAudiences   []string `json:",omitempty"`
	BoundIssuer      string   `json:",omitempty"`
	// The mappings go from a claim's name, or a JSON pointer to it, to the NAME in value.NAME and list.NAME.
	ClaimMappings     map[string]string `json:",omitempty"`
	ListClaimMappings map[string]string `json:",omitempty"`

	// A negative leeway is none.
	ClockSkewLeeway  Duration `json:",omitempty"`
	ExpirationLeeway Duration `json:",omitempty"`
	NotBeforeLeeway  Duration `json:",omitempty"`
}

// What an ACLBindingRule can bind.
const (
	BindService         = "service"
	BindNode            = "node"
	BindRole            = "role"
	BindPolicy          = "policy"
	BindTemplatedPolicy = "templated-policy"
)

// ACLBindingRule grants something to each login whose claims match its Selector.
type ACLBindingRule struct {
	ID          string
	Description string
	AuthMethod  string
	Selector    string // empty matches every login
	BindType    string
	// BindName and BindVars may hold ${value.NAME}.
	BindName    string
	BindVars    *ACLTemplateVariables `json:",omitempty"`
	CreateIndex uint64
	ModifyIndex uint64

	// These belong to Consul features that Muster does not have.
	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
}

// ACLLogin asks for a token.
type ACLLogin struct {
	AuthMethod  string
	BearerToken string
	Meta        map[string]string `json:",omitempty"` // goes into the token's description

	// These belong to Consul features that Muster does not have.
	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
}

// Login exchanges a JWT for a new token. It needs no token itself.
func (a ACL) Login(ctx context.Context, login ACLLogin) (ACLToken, error) {
	token, _, err := call[ACLToken](ctx, a.c, request{method: http.MethodPost, path: "acl/login", body: login})
	return token, err
}

// Logout deletes the client's token, which Login must have made.
func (a ACL) Logout(ctx context.Context) error {
	return a.c.send(ctx, request{method: http.MethodPost, path: "acl/logout"})
}

// PutAuthMethod creates an auth method, or replaces the one of that name.
func (a ACL) PutAuthMethod(ctx context.Context, method ACLAuthMethod) (ACLAuthMethod, error) {
	return write[ACLAuthMethod](ctx, a.c, "acl/auth-method", method)
}

// DeleteAuthMethod deletes an auth method with its binding rules and its tokens.
func (a ACL) DeleteAuthMethod(ctx context.Context, name string) error {
	return a.c.send(ctx, request{method: http.MethodDelete, path: route("acl/auth-method", name)})
}

// AuthMethod reads an auth method.
func (a ACL) AuthMethod(ctx context.Context, name string, q Query) (ACLAuthMethod, QueryMeta, error) {
	return read[ACLAuthMethod](ctx, a.c, route("acl/auth-method", name), q)
}

// AuthMethods lists the auth methods, without their Config.
func (a ACL) AuthMethods(ctx context.Context, q Query) ([]ACLAuthMethod, QueryMeta, error) {
	return read[[]ACLAuthMethod](ctx, a.c, "acl/auth-methods", q)
}

// CreateBindingRule creates a binding rule and returns it as stored.
func (a ACL) CreateBindingRule(ctx context.Context, rule ACLBindingRule) (ACLBindingRule, error) {
	return write[ACLBindingRule](ctx, a.c, "acl/binding-rule", rule)
}

// UpdateBindingRule replaces the binding rule that has the same ID.
func (a ACL) UpdateBindingRule(ctx context.Context, rule ACLBindingRule) (ACLBindingRule, error) {
	if rule.ID == "" {
		return ACLBindingRule{}, errors.New("the binding rule to update has no ID")
	}
	return write[ACLBindingRule](ctx, a.c, route("acl/binding-rule", rule.ID), rule)
}

// DeleteBindingRule deletes a binding rule. The tokens that it has granted something keep that.
func (a ACL) DeleteBindingRule(ctx context.Context, id string) error {
	return a.c.send(ctx, request{method: http.MethodDelete, path: route("acl/binding-rule", id)})
}

// BindingRule reads a binding rule.
func (a ACL) BindingRule(ctx context.Context, id string, q Query) (ACLBindingRule, QueryMeta, error) {
	return read[ACLBindingRule](ctx, a.c, route("acl/binding-rule", id), q)
}

// BindingRules lists the binding rules of an auth method or, with no name, of all.
func (a ACL) BindingRules(ctx context.Context, method string, q Query) ([]ACLBindingRule, QueryMeta, error) {
	return call[[]ACLBindingRule](ctx, a.c, request{method: http.MethodGet, path: "acl/binding-rules", params: url.Values{"authmethod": {method}}, query: q})
}
