//go:build linux

// Soak keeps a cluster under steady churn, in which no name is used twice, and fails unless every node's
// goroutines, heap, file handles and disk use are flat. See docs/contributing/testing.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/lab/internal/rig"
)

const samplesPerRun = 90

// At the defaults, this churn would take an hour to fill Raft's log to where it is cut.
const shortLog = `raft_snapshot_interval = "5s", raft_snapshot_threshold = 512, raft_trailing_logs = 1024`

func main() {
	duration := flag.Duration("duration", 20*time.Minute, "how long to run; the first third is warm-up")
	rig.Main(func(ctx context.Context, dir, binary string) (err error) {
		if *duration < 10*time.Minute {
			return errors.New("give a -duration of at least 10m: idle views and feeds take three minutes to go")
		}
		token := uuid.NewString()
		cluster, err := rig.New(dir, rig.Options{Binary: binary, Servers: 3, Agents: 3, ManagementToken: token, HCL: []string{shortLog}})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cluster.Close()) }()
		if err := cluster.Start(ctx); err != nil {
			return err
		}
		return soak(ctx, cluster, token, *duration)
	})
}

func soak(ctx context.Context, cluster *rig.Cluster, token string, duration time.Duration) error {
	nodes := cluster.Nodes()
	c := &churn{steady: nodes[:len(nodes)-1], restless: nodes[len(nodes)-1]}
	activities := c.activities()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	tasks, ctx := errgroup.WithContext(ctx)
	for _, a := range activities {
		tasks.Go(func() error { return a.repeat(ctx) })
	}
	all := gauges(c.steady, c.restless, token)
	err := sample(ctx, all, duration/samplesPerRun)
	stop()
	if err := errors.Join(tasks.Wait(), err); err != nil {
		return err
	}
	for _, a := range activities {
		fmt.Printf("%s: %d rounds, %d failed\n", a.name, a.rounds, a.failed)
	}
	return report(os.Stdout, all)
}
