//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"time"

	"github.com/google/uuid"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

const healthPath = "/v1/health/service/web0?passing"

// withService runs use on a cluster in which one agent has 100 instances of a service, and another reads them.
func (b *bench) withService(ctx context.Context, options rig.Options, use func(owner, reader *rig.Node) error) error {
	options.Servers, options.Agents = 3, 2
	return b.with(ctx, options, func(cluster *rig.Cluster) error {
		owner, reader := cluster.Agents()[0], cluster.Agents()[1]
		agent := httpOf(owner)
		agent.token = options.ManagementToken
		if err := errors.Join(register(ctx, agent, "web", 100, 100), awaitPassing(ctx, reader, "web0", 100)); err != nil {
			return err
		}
		return use(owner, reader)
	})
}

// queryRates measures each read mode and, with ceiling, a server that only sends the same bytes.
func (b *bench) queryRates(ctx context.Context, reader target, label string, ceiling bool) error {
	for _, mode := range []string{"default", "consistent", "stale", "cached"} {
		rate, err := reader.rate(ctx, reader.request(http.MethodGet, healthPath+"&"+mode, ""))
		if err != nil {
			return err
		}
		b.note(label+": "+mode, rate, "a second")
	}
	if !ceiling {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	connections, err := reader.open(ctx, 1)
	if err != nil {
		return err
	}
	var body bytes.Buffer
	request := reader.request(http.MethodGet, healthPath, "")
	if err := connections[0].exchange(request, &body); err != nil {
		return err
	}
	rate, err := b.ceilingRate(ctx, reader, body.Bytes(), request)
	b.note(label+": net/http sending the same bytes", rate, "a second")
	return err
}

func (b *bench) query(ctx context.Context) error {
	return b.withService(ctx, rig.Options{}, func(_, reader *rig.Node) error { return b.queryRates(ctx, httpOf(reader), "queries", true) })
}

func (b *bench) secureQuery(ctx context.Context) error {
	hcl, client, err := b.secure()
	if err != nil {
		return err
	}
	return b.withService(ctx, rig.Options{ManagementToken: uuid.NewString(), HCL: []string{hcl}}, func(_, reader *rig.Node) error {
		policy, err := reader.Client.ACL().CreatePolicy(ctx, api.ACLPolicy{
			Name: "discover", Rules: `service_prefix "web" { policy = "read" } node_prefix "" { policy = "read" }`,
		})
		if err != nil {
			return err
		}
		token, err := reader.Client.ACL().CreateToken(ctx, api.ACLToken{Policies: []api.ACLLink{{ID: policy.ID}}})
		if err != nil {
			return err
		}
		plain := httpOf(reader)
		plain.token = token.SecretID
		https := target{netip.AddrPortFrom(reader.Addr, httpsPort), client, token.SecretID}
		return errors.Join(b.queryRates(ctx, plain, "with ACLs, and TLS between nodes", false), b.queryRates(ctx, https, "and HTTPS too", true))
	})
}

// propagation times a change of status on one agent until the last of some watchers on another has it.
func propagation(watchers, rounds int) func(*bench, context.Context) error {
	return func(b *bench, ctx context.Context) error {
		return b.withService(ctx, rig.Options{}, func(owner, reader *rig.Node) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			connections, err := httpOf(reader).open(ctx, watchers)
			for round := 0; round < rounds && err == nil; round++ {
				var took time.Duration
				status := [...]string{api.StatusCritical, api.StatusPassing}[round%2]
				took, err = flip(ctx, owner, reader, connections, status)
				b.note(fmt.Sprintf("a change to %s reaches the last of %d watchers", status, watchers), milliseconds(took), "ms")
			}
			return err
		})
	}
}

func flip(ctx context.Context, owner, reader *rig.Node, watchers []connection, status string) (time.Duration, error) {
	time.Sleep(100 * time.Millisecond) // for the last change to reach the catalog, which moves the index again
	_, meta, err := reader.Client.Health().Service(ctx, "web0", api.Query{})
	if err != nil {
		return 0, err
	}
	watch := httpOf(reader).request(http.MethodGet, fmt.Sprintf("%s&wait=20s&index=%d", healthPath, meta.Index), "")
	for _, c := range watchers {
		if _, err := c.Write(watch); err != nil {
			return 0, err
		}
	}
	time.Sleep(20*time.Millisecond + time.Duration(len(watchers))*time.Millisecond) // for them all to block

	started := time.Now()
	if err := owner.Client.Agent().UpdateCheck(ctx, "service:web-0", api.CheckUpdate{Status: status}); err != nil {
		return 0, err
	}
	var last bytes.Buffer
	for _, c := range watchers[1:] {
		err = errors.Join(err, c.receive(io.Discard))
	}
	err = errors.Join(err, watchers[0].receive(&last))
	took := time.Since(started)
	if err == nil && bytes.Contains(last.Bytes(), []byte(`"web-0"`)) != (status == api.StatusPassing) {
		err = errors.New("a watcher woke without the change")
	}
	return took, err
}
