//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"syscall"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/internal/rig"
)

// lifetime is the number of rounds after which an activity removes what it made.
const lifetime = 20

// An activity is one kind of churn. Round n makes things that are named after n.
type activity struct {
	name           string
	every          time.Duration
	round          func(ctx context.Context, n int) error
	rounds, failed int
}

// repeat forgives the few failures that an election causes. With more, the run would prove nothing.
func (a *activity) repeat(ctx context.Context) error {
	ticker := time.NewTicker(a.every)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		roundCtx, cancel := context.WithTimeout(ctx, time.Minute)
		err := a.round(roundCtx, a.rounds)
		cancel()
		a.rounds++
		if err != nil && ctx.Err() == nil {
			slog.Warn("a round failed", "activity", a.name, "error", err)
			a.failed++
			if a.failed > 2+a.rounds/100 {
				return fmt.Errorf("%s: %d of %d rounds failed: %w", a.name, a.failed, a.rounds, err)
			}
		}
	}
}

type churn struct {
	steady   []*rig.Node
	restless *rig.Node                             // restarts
	tokens   [lifetime]func(context.Context) error // each deletes a token and its policy
}

func (c *churn) activities() []*activity {
	return []*activity{
		{name: "services", every: 250 * time.Millisecond, round: c.services},
		{name: "external nodes", every: 500 * time.Millisecond, round: c.externalNodes},
		{name: "tokens", every: 500 * time.Millisecond, round: c.token},
		{name: "abandoned queries", every: 250 * time.Millisecond, round: c.query},
		{name: "abandoned streams", every: 500 * time.Millisecond, round: c.stream},
		{name: "restarts", every: 30 * time.Second, round: c.restart},
	}
}

func (c *churn) node(n int) *rig.Node { return c.steady[n%len(c.steady)] }

func serviceName(n int) string { return fmt.Sprint("service-", n) }

// services registers a service with a probe, and with a TTL check that beats once and then expires.
func (c *churn) services(ctx context.Context, n int) error {
	agent, name := c.node(n).Client.Agent(), serviceName(n)
	probe := api.CheckRegistration{CheckID: name + "-probe", Interval: api.Duration(2 * time.Second)}
	if n%2 == 0 {
		probe.HTTP = c.node(n+1).URL() + "/v1/agent/ready"
	} else {
		probe.TCP = netip.AddrPortFrom(c.node(n+1).Addr, rig.HTTPPort).String()
	}
	err := errors.Join(
		agent.RegisterService(ctx, api.ServiceRegistration{
			Name: name, Tags: []string{name}, Port: 80,
			Checks: []api.CheckRegistration{{CheckID: name + "-ttl", TTL: api.Duration(2 * time.Second)}, probe},
		}),
		agent.Pass(ctx, name+"-ttl", name),
	)
	if old := n - lifetime; old >= 0 {
		err = errors.Join(err, c.node(old).Client.Agent().DeregisterService(ctx, serviceName(old)))
	}
	return err
}

func (c *churn) externalNodes(ctx context.Context, n int) error {
	catalog, name := c.node(n).Client.Catalog(), fmt.Sprint("external-", n)
	err := catalog.Register(ctx, api.CatalogRegistration{
		Node: name, Address: "192.0.2.1", Service: &api.AgentService{Service: name},
		Check: &api.HealthCheck{CheckID: name, Name: name, ServiceID: name, Status: api.StatusPassing},
	})
	_, drainErr := catalog.Drain(ctx, api.Drain{Node: name})
	_, _, readErr := catalog.Node(ctx, name, api.Query{})
	_, undoErr := catalog.Undrain(ctx, api.Drain{Node: name})
	return errors.Join(err, drainErr, readErr, undoErr, catalog.Deregister(ctx, api.CatalogDeregistration{Node: fmt.Sprint("external-", n-lifetime)}))
}

// token makes a token with a policy of its own, reads with it, and has a registration refused for it.
func (c *churn) token(ctx context.Context, n int) error {
	client, name := c.node(n).Client, fmt.Sprint("reader-", n)
	if remove := c.tokens[n%lifetime]; remove != nil {
		c.tokens[n%lifetime] = nil
		if err := remove(ctx); err != nil {
			return err
		}
	}
	policy, err := client.ACL().CreatePolicy(ctx, api.ACLPolicy{Name: name, Rules: fmt.Sprintf(`service %q { policy = "write" }`, name)})
	if err != nil {
		return err
	}
	token, err := client.ACL().CreateToken(ctx, api.ACLToken{Policies: []api.ACLLink{{ID: policy.ID}}})
	if err != nil {
		return err
	}
	c.tokens[n%lifetime] = func(ctx context.Context) error {
		return errors.Join(client.ACL().DeleteToken(ctx, token.AccessorID), client.ACL().DeletePolicy(ctx, policy.ID), client.Agent().DeregisterService(ctx, name))
	}
	holder := client.WithToken(token.SecretID)
	_, _, err = holder.Health().Service(ctx, name, api.Query{Stale: true})
	return errors.Join(err, holder.Agent().RegisterService(ctx, api.ServiceRegistration{Name: name}))
}

// patience is how long a watcher stays before it hangs up.
const patience = 100 * time.Millisecond

// query watches the service that is being registered at about this time, on another node.
func (c *churn) query(ctx context.Context, n int) error {
	health := c.node(n + 1).Client.Health()
	_, meta, err := health.Service(ctx, serviceName(n), api.Query{})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, _, err := health.Service(ctx, serviceName(n), api.Query{Index: meta.Index}); ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *churn) stream(ctx context.Context, n int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, err := range c.node(n).Client.Health().Stream(ctx, []string{serviceName(2 * n), fmt.Sprint("absent-", n)}, api.Query{}) {
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// restart kills or stops an agent, by turns, and keeps it down until the servers have expired its check.
func (c *churn) restart(ctx context.Context, n int) error {
	agent, name := c.restless.Client.Agent(), fmt.Sprint("orphan-", n)
	check := &api.CheckRegistration{TTL: api.Duration(time.Second), Status: api.StatusPassing}
	if err := agent.RegisterService(ctx, api.ServiceRegistration{Name: name, Check: check}); err != nil {
		return err
	}
	wake.Wait(ctx, nil, 500*time.Millisecond)
	if err := c.restless.Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[n%2]); err != nil {
		return err
	}
	wake.Wait(ctx, nil, 5*time.Second)
	return errors.Join(c.restless.Kill(), c.restless.Start(ctx), agent.DeregisterService(ctx, name))
}
