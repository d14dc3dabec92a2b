//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/muster-registry/muster/lab/internal/rig"
)

func (b *bench) register(ctx context.Context) error {
	for _, count := range []int{2000, 20_000} {
		err := b.with(ctx, rig.Options{Servers: 3, Agents: 1}, func(cluster *rig.Cluster) error {
			agent, started := cluster.Agents()[0], time.Now()
			err := errors.Join(register(ctx, httpOf(agent), "s", count, 20), awaitPassing(ctx, agent, fmt.Sprint("s", count/20-1), 20), awaitSynced(ctx, agent))
			b.note(fmt.Sprintf("%d registrations, until the leader has them", count), float64(count)/time.Since(started).Seconds(), "a second")
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) heartbeat(ctx context.Context) error {
	const checks = 500
	return b.with(ctx, rig.Options{Servers: 3, Agents: 1}, func(cluster *rig.Cluster) error {
		node := cluster.Agents()[0]
		agent, beats := httpOf(node), make([][]byte, checks)
		if err := errors.Join(register(ctx, agent, "job", checks, checks), awaitPassing(ctx, node, "job0", checks)); err != nil {
			return err
		}
		for n := range beats {
			beats[n] = agent.request(http.MethodPut, fmt.Sprint("/v1/agent/check/pass/service:job-", n), "")
		}
		rate, err := agent.rate(ctx, beats...)
		ceiling, ceilingErr := b.ceilingRate(ctx, agent, nil, beats...)
		b.note("heartbeats", rate, "a second")
		b.note("heartbeats: net/http committing a value to bbolt", ceiling, "a second")
		return errors.Join(err, ceilingErr)
	})
}

// external registers an instance past the agents, on one of 1,000 nodes.
func external(server target, n int) []byte {
	return server.request(http.MethodPut, "/v1/catalog/register", fmt.Sprintf(`{"Node": "n%d", "Address": "192.0.2.1",
		"Service": {"Service": "s%d", "ID": "i%d", "Port": 80, "Tags": ["v1", "blue"]},
		"Check": {"CheckID": "c%[3]d", "Name": "alive", "Status": "passing", "ServiceID": "i%[3]d"}}`, n%1000, n%499, n))
}

func fill(ctx context.Context, server target, instances int) error {
	requests := make([][]byte, instances)
	for n := range requests {
		requests[n] = external(server, n)
	}
	return server.play(ctx, 64, requests)
}

// snapshot times writes one after another on a large catalog: with no snapshot, and with one every few seconds.
func (b *bench) snapshot(ctx context.Context) error {
	const instances = 100_000
	return b.with(ctx, rig.Options{Servers: 1, HCL: []string{`raft_snapshot_interval = "1h"`}}, func(cluster *rig.Cluster) error {
		node := cluster.Servers()[0]
		if err := errors.Join(fill(ctx, httpOf(node), instances), b.timeWrites(ctx, httpOf(node), "no snapshot"), node.Kill()); err != nil {
			return err
		}
		node.HCL = append(node.HCL, `raft_snapshot_interval = "5s", raft_snapshot_threshold = 1`)
		if err := errors.Join(node.Start(ctx), node.AwaitListed(ctx), b.timeWrites(ctx, httpOf(node), "snapshots")); err != nil {
			return err
		}
		log, err := os.ReadFile(node.LogPath)
		if err == nil && !bytes.Contains(log, []byte("snapshot complete")) {
			return errors.New("the server took no snapshot")
		}
		return err
	})
}

func (b *bench) timeWrites(ctx context.Context, server target, label string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	connections, err := server.open(ctx, 1)
	if err != nil {
		return err
	}
	var times []time.Duration
	for began := time.Now(); time.Since(began) < 15*time.Second; {
		started := time.Now()
		if err := connections[0].exchange(external(server, len(times)), io.Discard); err != nil {
			return err
		}
		times = append(times, time.Since(started))
	}
	slices.Sort(times)
	b.note("a write beside 100,000 instances, with "+label+": median", milliseconds(times[len(times)/2]), "ms")
	b.note("a write beside 100,000 instances, with "+label+": slowest", milliseconds(times[len(times)-1]), "ms")
	return nil
}
