//go:build linux

// Swarm runs thousands of simulated agents against three real servers, and holds the servers to their bounds
// through elections, a restart of them all, a restore, and the death of a tenth of the agents. See docs/contributing/testing.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/lab/internal/rig"
)

type settings struct {
	agentCount, perAgent, realEvery, bootAtOnce, changeRate int
	duration, killEvery, ttl, nodeTTL                       time.Duration
}

func main() {
	var s settings
	flag.IntVar(&s.agentCount, "agents", 2000, "simulated agents")
	flag.IntVar(&s.perAgent, "instances", 50, "instances on each agent; a fifth have a TTL, and the rest a probe")
	flag.IntVar(&s.realEvery, "real-every", 20, "one agent in so many runs the real local state, and the rest a lighter one")
	flag.IntVar(&s.bootAtOnce, "boot-at-once", 8, "how many agents may be on their way to being in sync at the start")
	flag.DurationVar(&s.duration, "duration", 10*time.Minute, "how long statuses change and leaders are killed")
	flag.IntVar(&s.changeRate, "changes", 300, "status changes a second")
	flag.DurationVar(&s.killEvery, "kill-every", time.Minute, "the time between two killed leaders")
	flag.DurationVar(&s.ttl, "ttl", 30*time.Second, "the TTL of the checks that have one; each beats three times in it")
	flag.DurationVar(&s.nodeTTL, "node-ttl", lease.DefaultNodeTTL, "the node_ttl of every node, servers included")
	verbose := flag.Bool("v", false, "log what the swarm does")
	rig.Main(func(ctx context.Context, dir, binary string) error {
		if s.agentCount < 2 || s.agentCount > 50_000 || min(s.perAgent, s.realEvery, s.bootAtOnce, s.changeRate) < 1 || min(s.duration, s.killEvery, s.ttl, s.nodeTTL) < 2*time.Second {
			return errors.New("give 2 to 50000 agents, other numbers of at least 1, and times of at least 2s")
		}
		if *verbose {
			slog.SetLogLoggerLevel(slog.LevelDebug)
		}
		if err := putOffCollections(s.agentCount * (s.perAgent + 100)); err != nil {
			return err
		}
		figures, err := run(ctx, s, dir, binary)
		if figures.missed() {
			err = errors.Join(err, errors.New("a bound was missed"))
		}
		return errors.Join(figures.print(os.Stdout), err)
	})
}

// putOffCollections leaves one before each trial, and others only when memory runs out. A collection holds up
// all agents at once for a second, as nothing would real ones.
func putOffCollections(instances int) error {
	const tenMinutesOfAnInstance, least = 8 << 10, 256 << 20
	var machine syscall.Sysinfo_t
	if err := syscall.Sysinfo(&machine); err != nil {
		return fmt.Errorf("find the size of the memory: %w", err)
	}
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(min(least+int64(instances)*tenMinutesOfAnInstance, int64(machine.Totalram)*int64(machine.Unit)*2/3))
	return nil
}

// run returns the figures that it got to, even with an error.
func run(ctx context.Context, settings settings, dir, binary string) (figures *report, err error) {
	s := &swarm{settings: settings, logger: slog.Default(), report: &report{}, ledger: newLedger(), stopwatch: stopwatch{pending: map[*instance]change{}}}
	options := rig.Options{Binary: binary, Servers: 3, Agents: 1, HCL: []string{fmt.Sprintf("node_ttl = %q", s.nodeTTL), "enable_debug = true"}}
	if s.cluster, err = rig.New(dir, options); err != nil {
		return s.report, err
	}
	s.reader = s.cluster.Agents()[0]
	ctx, cancel := context.WithCancel(ctx)
	s.background, ctx = errgroup.WithContext(ctx)
	defer func() {
		cancel()
		kill(s.agents)
		err = errors.Join(err, s.background.Wait(), s.cluster.Close())
	}()

	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"start the servers", s.cluster.Start}, {"boot the agents", s.boot}, {"kill leaders", s.killLeaders},
		{"restart all servers", s.restartServers}, {"save and restore a backup", s.backUp},
		{"kill a tenth of the agents", s.killAgents}, {"read the log", s.audit},
	} {
		s.logger.Info(step.name)
		if err := step.run(ctx); err != nil {
			return s.report, fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return s.report, nil
}
