package api

import (
	"context"
	"net/http"
	"net/url"
)

const keyringPath = "operator/keyring"

// Operator holds the routes under /v1/operator.
type Operator struct{ c *Client }

// Operator returns the routes under /v1/operator.
func (c *Client) Operator() Operator { return Operator{c} }

// Keys lists the gossip keys that the cluster's nodes hold.
func (o Operator) Keys(ctx context.Context) ([]Keyring, error) {
	return get[[]Keyring](ctx, o.c, keyringPath, Query{})
}

// InstallKey gives every node a gossip key to decrypt with.
func (o Operator) InstallKey(ctx context.Context, key string) error {
	return o.changeKey(ctx, http.MethodPost, key)
}

// UseKey has every node encrypt with a key that is installed.
func (o Operator) UseKey(ctx context.Context, key string) error {
	return o.changeKey(ctx, http.MethodPut, key)
}

// RemoveKey takes a key that is not in use from every node.
func (o Operator) RemoveKey(ctx context.Context, key string) error {
	return o.changeKey(ctx, http.MethodDelete, key)
}

func (o Operator) changeKey(ctx context.Context, method, key string) error {
	return o.c.send(ctx, request{method: method, path: keyringPath, body: KeyringRequest{Key: key}})
}

// AdmitPeer lets the running server at an address, such as "10.0.0.4:8300", join although it has neither a
// server certificate nor a token with acl:write. It can then read every token.
func (o Operator) AdmitPeer(ctx context.Context, address string) error {
	return o.c.send(ctx, request{method: http.MethodPost, path: "operator/raft/peer", params: url.Values{"address": {address}}})
}
