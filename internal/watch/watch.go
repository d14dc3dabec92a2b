// Package watch follows a query and calls a handler whenever its result changes.
package watch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/muster-registry/muster/api"
)

// Type names the query that a watch follows.
type Type string

// The types of watch.
const (
	Service   Type = "service"  // the instances of one service, with their health
	Services  Type = "services" // the names and tags of all services
	Nodes     Type = "nodes"
	Checks    Type = "checks"
	Key       Type = "key"
	KeyPrefix Type = "keyprefix"
)

const (
	// A query blocks for wait. An agent that is silent for patience longer is asked again.
	wait     = time.Minute
	patience = 30 * time.Second

	minPause = 100 * time.Millisecond
	maxPause = 2 * time.Second
)

// Plan says what to watch.
type Plan struct {
	Type Type
	// Service is required by the type Service. The type Checks takes it or State.
	Service string
	State   string
	// Key is required by the type Key. The type KeyPrefix takes Prefix.
	Key, Prefix string
	// Tags and PassingOnly narrow the type Service.
	Tags        []string
	PassingOnly bool

	Filter     string
	Stale      bool
	Datacenter string
	Token      string
}

// Update is one result of a watch.
type Update struct {
	Index uint64
	JSON  []byte // ends with a newline
}

// Validate refuses a plan whose settings do not fit its type.
func (p Plan) Validate() error {
	states := []string{"", api.StatusAny, api.StatusPassing, api.StatusWarning, api.StatusCritical}
	switch {
	case !slices.Contains([]Type{Service, Services, Nodes, Checks, Key, KeyPrefix}, p.Type):
		return fmt.Errorf("%q is not a type of watch that Muster has; use service, services, nodes, checks, key or keyprefix", p.Type)
	case (p.Type == Key) != (p.Key != ""):
		return errors.New("a watch of the type key needs a key, and no other takes one")
	case p.Type != KeyPrefix && p.Prefix != "":
		return errors.New("only a watch of the type keyprefix takes a prefix")
	case (p.Type == Key || p.Type == KeyPrefix) && p.Filter != "":
		return errors.New("a watch of keys takes no filter")
	case p.Type == Service && p.Service == "":
		return errors.New("a watch of the type service needs the name of a service")
	case p.Service != "" && p.Type != Service && p.Type != Checks:
		return fmt.Errorf("a watch of the type %s takes no service", p.Type)
	case p.Type != Service && (len(p.Tags) > 0 || p.PassingOnly):
		return errors.New("only a watch of the type service takes tag or passingonly")
	case p.Type != Checks && p.State != "":
		return errors.New("only a watch of the type checks takes a state")
	case p.Service != "" && p.State != "":
		return errors.New("a watch of checks takes a service or a state, not both")
	case !slices.Contains(states, p.State):
		return fmt.Errorf("%q is not a state; use any, passing, warning or critical", p.State)
	}
	return nil
}

// Fetch returns the current result.
func (p Plan) Fetch(ctx context.Context, client *api.Client) (Update, error) {
	if err := p.Validate(); err != nil {
		return Update{}, err
	}
	return p.fetch(ctx, client, 0)
}

// Run calls handle with the current result and then with each different one,
// until ctx ends. Changes made while handle runs arrive as one.
//
// Run outlasts every failure and tells report of it. A failed query is retried,
// and reported once while it fails in the same way. A failed handler is next
// called at the next change. Run itself fails only for an invalid plan.
func (p Plan) Run(ctx context.Context, client *api.Client, handle Handler, report func(error)) error {
	if err := p.Validate(); err != nil {
		return err
	}
	p.follow(ctx, client, handle, report)
	return nil
}

func (p Plan) follow(ctx context.Context, client *api.Client, handle Handler, report func(error)) {
	var (
		index   uint64
		handled []byte
		trouble string
		pause   = minPause
	)
	for {
		update, err := p.fetch(ctx, client, index)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			if err.Error() != trouble {
				trouble = err.Error()
				report(fmt.Errorf("watch %s, still trying: %w", p.Type, err))
			}
			index = 0 // the agent may come back with lower indexes, and would block on ours
			sleep(ctx, pause/2+rand.N(pause/2))
			pause = min(2*pause, maxPause)
			continue
		}
		index, trouble, pause = max(update.Index, 1), "", minPause
		if bytes.Equal(update.JSON, handled) {
			sleep(ctx, minPause) // in case something on the way answers without blocking
			continue
		}
		handled = update.JSON
		if err := handle(ctx, update); err != nil && ctx.Err() == nil {
			report(err)
		}
	}
}

func (p Plan) fetch(ctx context.Context, client *api.Client, index uint64) (Update, error) {
	q := api.Query{
		Tags: p.Tags, Passing: p.PassingOnly, Filter: p.Filter,
		Stale: p.Stale, Datacenter: p.Datacenter, Token: p.Token,
	}
	if index > 0 {
		q.Index, q.Wait = index, wait
	}
	ctx, cancel := context.WithTimeout(ctx, q.Wait+patience)
	defer cancel()
	switch {
	case p.Type == Service:
		return encode(client.Health().Service(ctx, p.Service, q))
	case p.Type == Services:
		return encode(client.Catalog().Services(ctx, q))
	case p.Type == Nodes:
		return encode(client.Catalog().Nodes(ctx, q))
	case p.Type == Key:
		return encode(client.KV().Get(ctx, p.Key, q))
	case p.Type == KeyPrefix:
		return encode(client.KV().List(ctx, p.Prefix, q))
	case p.Service != "":
		return encode(client.Health().Checks(ctx, p.Service, q))
	default:
		return encode(client.Health().State(ctx, cmp.Or(p.State, api.StatusAny), q))
	}
}

func encode[T any](result T, meta api.QueryMeta, err error) (Update, error) {
	if err != nil {
		return Update{}, err
	}
	encoded, err := json.Marshal(result)
	if err != nil {
		return Update{}, fmt.Errorf("encode the result: %w", err)
	}
	return Update{Index: meta.Index, JSON: append(encoded, '\n')}, nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
