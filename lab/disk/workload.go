//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/muster-registry/muster/api"
)

// padding makes each record large enough that a database must grow for it, and a snapshot takes several writes.
var padding = slices.Repeat([]string{strings.Repeat("x", 4096)}, 12)

func gossipKey(n int) string {
	return base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{byte(n)}, 32))
}

func (t *trial) newName(kind string) string {
	t.written++
	return fmt.Sprint(kind, "-", t.written)
}

// write adds a service to agent.db and, on a server, an external node to the catalog. No agent would bring that back.
func (t *trial) write(ctx context.Context) error {
	if err := t.addService(ctx, t.newName("service")); err != nil || !t.target.Server {
		return err
	}
	return t.addNode(ctx, t.newName("external"))
}

func (t *trial) addService(ctx context.Context, name string) error {
	err := t.target.Client.Agent().RegisterService(ctx, api.ServiceRegistration{Name: name, Tags: padding})
	return t.ledger.note(name, present, err)
}

func (t *trial) removeFirstService(ctx context.Context) error {
	const name = "service-1"
	return t.ledger.note(name, absent, t.target.Client.Agent().DeregisterService(ctx, name))
}

func (t *trial) addNode(ctx context.Context, name string) error {
	err := t.target.Client.Catalog().Register(ctx, api.CatalogRegistration{
		Node: name, Address: "192.0.2.1", Service: &api.AgentService{Service: name, Tags: padding},
	})
	return t.ledger.note(name, present, err)
}

// addNodes writes several at once, so that Raft stores some of them in one transaction.
func (t *trial) addNodes(ctx context.Context) error {
	var writing sync.WaitGroup
	answers := make([]error, 8)
	for i := range answers {
		name := t.newName("external")
		writing.Go(func() { answers[i] = t.addNode(ctx, name) })
	}
	writing.Wait()
	return errors.Join(answers...)
}

// installKey promises nothing for a key that is refused: it may be in use until the next start.
func (t *trial) installKey(ctx context.Context) error {
	t.written++
	key := gossipKey(t.written)
	if err := t.target.Client.Operator().InstallKey(ctx, key); err != nil {
		return err
	}
	return t.ledger.note("key "+key, present, nil)
}

// shown names the records that the target has.
func (t *trial) shown(ctx context.Context, q api.Query) (map[string]bool, error) {
	shown := map[string]bool{}
	services, err := t.target.Client.Agent().Services(ctx, api.Query{})
	if err != nil {
		return nil, err
	}
	for name := range services {
		shown[name] = true
	}
	if t.target.Server {
		return shown, t.showNodes(ctx, q, shown)
	}
	return shown, t.showKeys(ctx, shown)
}

func (t *trial) showKeys(ctx context.Context, shown map[string]bool) error {
	keyrings, err := t.target.Client.Operator().Keys(ctx)
	for _, keyring := range keyrings {
		for key := range keyring.Keys {
			shown["key "+key] = true
		}
	}
	return err
}

func (t *trial) showNodes(ctx context.Context, q api.Query, shown map[string]bool) error {
	state, err := catalogOf(ctx, t.target, q.Stale)
	if err != nil {
		return err
	}
	for n := range t.written {
		name := fmt.Sprint("external-", n+1)
		shown[name] = state.Node(name) != nil
	}
	return nil
}

func isService(name string) bool { return strings.HasPrefix(name, "service-") }
