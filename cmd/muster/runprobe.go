package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/pb"
)

func probeFlags() []cli.Flag {
	const category = "Probing the command"
	return []cli.Flag{
		&cli.StringFlag{Name: "check-http", Category: category, Usage: "pass only while this `URL` answers 2xx"},
		&cli.StringFlag{Name: "check-tcp", Category: category, Usage: "pass only while this `HOST:PORT` takes connections"},
		&cli.StringFlag{Name: "check-grpc", Category: category, Usage: "pass only while this `HOST:PORT[/SERVICE]` says that it serves"},
		&cli.DurationFlag{Name: "check-interval", Category: category, HideDefault: true, Usage: "the `TIME` between probes, and that each may take; a third of -ttl if not given"},
	}
}

// probeFromFlags returns nil if there is to be no probe.
func probeFromFlags(cmd *cli.Command) (probe *pb.CheckDefinition, err error) {
	for flag, kind := range map[string]pb.CheckType{"check-http": pb.CheckType_HTTP, "check-tcp": pb.CheckType_TCP, "check-grpc": pb.CheckType_GRPC} {
		if !cmd.IsSet(flag) {
			continue
		}
		if probe != nil {
			return nil, usageError(cmd, "give only one of -check-http, -check-tcp and -check-grpc")
		}
		probe = &pb.CheckDefinition{Type: kind, Target: cmd.String(flag), Interval: int64(cmp.Or(cmd.Duration("check-interval"), cmd.Duration("ttl")/3))}
		probe.Timeout = int64(checks.Interval(probe))
		if err := checks.Validate(probe); err != nil {
			return nil, fmt.Errorf("-%s: %w", flag, err)
		}
	}
	if probe == nil && cmd.IsSet("check-interval") {
		return nil, usageError(cmd, "-check-interval needs -check-http, -check-tcp or -check-grpc")
	}
	return probe, nil
}

// startProbe has each heartbeat carry the probe's latest result, and a new status sent at once.
func startProbe(probe *pb.CheckDefinition, alive *api.KeepAlive) (stop func()) {
	var latest atomic.Pointer[api.CheckUpdate]
	latest.Store(&api.CheckUpdate{Status: api.StatusCritical, Output: "The command has started, and its probe has not passed yet"})
	changed := make(chan struct{}, 1)
	alive.Health, alive.Changed = func(context.Context) api.CheckUpdate { return *latest.Load() }, changed

	runner := checks.NewRunner(checks.Options{})
	runner.Start("probe", probe, checks.Standing{}, func(result checks.Result) {
		update := &api.CheckUpdate{Status: result.Status.Word(), Output: result.Output}
		if latest.Swap(update).Status != update.Status {
			select {
			case changed <- struct{}{}:
			default: // one is waiting already
			}
		}
	})
	return runner.Close
}
