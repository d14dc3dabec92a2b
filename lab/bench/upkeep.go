//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

func (b *bench) memory(ctx context.Context) error {
	return b.with(ctx, rig.Options{Servers: 1, Agents: 1}, func(cluster *rig.Cluster) error {
		if err := fill(ctx, httpOf(cluster.Servers()[0]), 20_000); err != nil {
			return err
		}
		time.Sleep(3 * time.Second)
		server, serverErr := cluster.Servers()[0].Usage()
		agent, agentErr := cluster.Agents()[0].Usage()
		b.note("a server with 20,000 instances", server.ResidentMiB, "MiB")
		b.note("an idle agent", agent.ResidentMiB, "MiB")
		return errors.Join(serverErr, agentErr)
	})
}

func (b *bench) failover(ctx context.Context) error {
	return b.with(ctx, rig.Options{Servers: 3, Agents: 1}, func(cluster *rig.Cluster) error {
		agent := cluster.Agents()[0]
		for round := range 3 {
			leader, err := cluster.Leader(ctx)
			if err != nil {
				return err
			}
			if err := leader.Kill(); err != nil {
				return err
			}
			name, started := fmt.Sprintf("after-%d-", round), time.Now()
			err = errors.Join(register(ctx, httpOf(agent), name, 1, 1), awaitPassing(ctx, agent, name+"0", 1))
			b.note("the leader is killed, until a new write is read", milliseconds(time.Since(started)), "ms")
			if err := errors.Join(err, leader.Start(ctx), leader.AwaitListed(ctx)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *bench) restart(ctx context.Context) error {
	return b.with(ctx, rig.Options{Servers: 1, Agents: 1}, func(cluster *rig.Cluster) error {
		agent := cluster.Agents()[0]
		if err := errors.Join(register(ctx, httpOf(agent), "s", 2000, 20), agent.Kill()); err != nil {
			return err
		}
		started := time.Now()
		if err := agent.Start(ctx); err != nil {
			return err
		}
		_, _, err := agent.Client.Agent().Service(ctx, "s-1999", api.Query{})
		b.note("an agent with 2,000 services restarts", milliseconds(time.Since(started)), "ms")
		return err
	})
}
