//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

// counter is a pair of keys to which each transaction writes the next number.
type counter struct {
	prefix       string
	acknowledged int
}

// count writes until a request fails, which leaves it in flight.
func (c *counter) count(ctx context.Context, client *api.Client) error {
	for {
		value := []byte(strconv.Itoa(c.acknowledged + 1))
		outcome, err := client.Txn(ctx, []api.TxnOp{
			{KV: &api.KVOp{Verb: api.VerbSet, Key: c.prefix + "a", Value: value}}, {KV: &api.KVOp{Verb: api.VerbSet, Key: c.prefix + "b", Value: value}},
		}, api.Query{})
		if len(outcome.Errors) > 0 {
			return fmt.Errorf("a write was refused: %v", outcome.Errors)
		}
		if err != nil {
			return nil //nolint:nilerr // the server has been killed
		}
		c.acknowledged++
	}
}

// settle compares a counter's keys with what was acknowledged, and decides the write that was in flight.
func (c *counter) settle(pairs []api.KVPair, count *figures) error {
	shown := [2]string{"0", "0"}
	for i, pair := range pairs {
		shown[i] = string(pair.Value)
	}
	switch last, next := strconv.Itoa(c.acknowledged), strconv.Itoa(c.acknowledged+1); shown {
	case [2]string{last, last}:
		count.absent++
	case [2]string{next, next}:
		count.whole++
		c.acknowledged++
	default:
		return fmt.Errorf("%s has %v; acknowledged was %s", c.prefix, shown, last)
	}
	return nil
}

// runKeys is run for the keys of a lone server, which has no peer to repair it.
func runKeys(ctx context.Context, dir, binary string, kills int, seed uint64) (count figures, err error) {
	snapshots := `raft_snapshot_interval = "100ms", raft_snapshot_threshold = 16, raft_trailing_logs = 16`
	cluster, err := rig.New(dir, rig.Options{Binary: binary, Servers: 1, HCL: []string{snapshots}})
	if err != nil {
		return count, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := cluster.Start(ctx); err != nil {
		return count, err
	}
	server, random, counters := cluster.Servers()[0], rand.New(rand.NewPCG(seed, 0)), make([]counter, writerCount)
	for n := range counters {
		counters[n].prefix = fmt.Sprintf("counter-%d/", n)
	}
	for ; count.kills < kills; count.kills++ {
		var writing sync.WaitGroup
		failures := make([]error, len(counters))
		for n := range counters {
			writing.Go(func() { failures[n] = counters[n].count(ctx, server.Client) })
		}
		time.Sleep(time.Duration(random.Int64N(int64(2 * longestRun))))
		killErr := errors.Join(server.Exit(), server.Kill())
		writing.Wait()
		if err := errors.Join(killErr, errors.Join(failures...), server.Start(ctx)); err != nil {
			return count, err
		}
		if err := compareKeys(ctx, server.Client, counters, &count); err != nil {
			return count, fmt.Errorf("kill %d: %w", count.kills+1, err)
		}
	}
	return count, nil
}

func compareKeys(ctx context.Context, client *api.Client, counters []counter, count *figures) error {
	total := 0
	for n := range counters {
		pairs, _, err := client.KV().List(ctx, counters[n].prefix, api.Query{Consistent: true})
		if err != nil {
			return err
		}
		if err := counters[n].settle(pairs, count); err != nil {
			return err
		}
		total += counters[n].acknowledged
	}
	count.acknowledged = total - count.whole
	return nil
}
