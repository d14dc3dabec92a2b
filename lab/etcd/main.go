//go:build linux

// Etcd measures Muster's keys beside etcd's, each through its own Go client. It is a module of its own, so that
// Muster does not depend on that client. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/lab/internal/rig"
)

const (
	keyCount = 1000
	length   = 3 * time.Second
)

var value = strings.Repeat("v", 256)

// store is a cluster of three, as seen through one of its followers.
type store interface {
	put(ctx context.Context, key string) error
	// get is linearizable.
	get(ctx context.Context, key string) error
	// pass takes the one lock with a session of its own, and gives both up.
	pass(ctx context.Context, key string) error
	close() error
}

var workloads = []struct {
	name    string
	clients int
	step    func(store, context.Context, string) error
}{
	{"Writes", 64, store.put},
	{"Linearizable reads", 64, store.get},
	{"Lock hand-overs", 8, store.pass},
}

func main() {
	etcd := flag.String("etcd", "etcd", "the etcd to run")
	runs := flag.Int("runs", 3, "how often to measure each, in turn")
	rig.Main(func(ctx context.Context, dir, binary string) error {
		ours, theirs := make([][]float64, len(workloads)), make([][]float64, len(workloads))
		for run := range max(*runs, 1) {
			dir := filepath.Join(dir, strconv.Itoa(run))
			if err := measure(ctx, ours, func() (store, error) { return startMuster(ctx, dir, binary) }); err != nil {
				return fmt.Errorf("measure Muster: %w", err)
			}
			if err := measure(ctx, theirs, func() (store, error) { return startEtcd(ctx, dir, *etcd) }); err != nil {
				return fmt.Errorf("measure etcd: %w", err)
			}
		}
		fmt.Printf("%-20s %8s %8s %6s\n", "A second", "Muster", "etcd", "Times")
		for i, w := range workloads {
			our, their := rig.Median(ours[i]), rig.Median(theirs[i])
			fmt.Printf("%-20s %8.0f %8.0f %6.2f\n", w.name, our, their, our/their)
		}
		return nil
	})
}

// measure adds a rate for each workload.
func measure(ctx context.Context, rates [][]float64, start func() (store, error)) (err error) {
	s, err := start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	for i, w := range workloads {
		var steps atomic.Int64
		clients, ctx := errgroup.WithContext(ctx)
		began := time.Now()
		for range w.clients {
			clients.Go(func() (err error) {
				for err == nil && time.Since(began) < length {
					err = w.step(s, ctx, "k/"+strconv.FormatInt(steps.Add(1)%keyCount, 10))
				}
				return err
			})
		}
		if err := clients.Wait(); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		rates[i] = append(rates[i], float64(steps.Load())/time.Since(began).Seconds())
	}
	return nil
}
