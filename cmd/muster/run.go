package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/subprocess"
)

// A shell's codes for a command that it cannot start.
const exitCannotRun, exitNotFound = 126, 127

// complainEvery keeps an absent agent from flooding the service's own log.
const complainEvery = time.Minute

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "Run a command, and keep it registered while it lives",
		ArgsUsage: "-- COMMAND...",
		Description: `Signals are passed on. On SIGINT, SIGTERM or SIGQUIT the instance is deregistered
first. The exit code is the command's, or 128 plus the signal that ended it.

Examples:
  muster run -name web -port 8080 -ttl 10s -- ./server
  muster run -name web -port 8080 -check-http http://localhost:8080/health -stop-delay 2s -- ./server`,
		Flags: clientFlags(append(probeFlags(),
			&cli.StringFlag{Name: "name", Usage: "the service's `NAME`"},
			&cli.StringFlag{Name: "id", Usage: "the instance's `ID`, if not NAME-PORT"},
			&cli.StringFlag{Name: "address", Usage: "its `HOST`, if not the node's"},
			&cli.Uint16Flag{Name: "port", Usage: "its `PORT`", HideDefault: true, Config: cli.IntegerConfig{Base: 10}},
			&cli.StringSliceFlag{Name: "tag", Usage: "a `TAG`"},
			&cli.StringSliceFlag{Name: "meta", Usage: "metadata, as `KEY=VALUE`"},
			&cli.DurationFlag{Name: "ttl", Value: 10 * time.Second, Usage: "the `TIME` that it passes for after a heartbeat"},
			&cli.DurationFlag{Name: "deregister-after", HideDefault: true, Usage: "have the agent remove it after this `TIME` as critical"},
			&cli.DurationFlag{Name: "stop-delay", HideDefault: true, Usage: "the `TIME` between deregistering it and stopping the command"},
		)...),
		StopOnNthArg: new(1), // later flags are the command's
		Action:       runRegistered,
	}
}

func keepAliveFromFlags(cmd *cli.Command) (*api.KeepAlive, error) {
	service := api.ServiceRegistration{
		Name: cmd.String("name"), ID: cmd.String("id"), Address: cmd.String("address"), Port: int(cmd.Uint16("port")), Tags: cmd.StringSlice("tag"),
	}
	switch {
	case service.Name == "":
		return nil, usageError(cmd, "give the service's -name")
	case !cmd.Args().Present():
		return nil, usageError(cmd, "give the command to run after --")
	case cmd.Duration("ttl") < time.Second:
		return nil, usageError(cmd, "-ttl must be at least 1s")
	case service.ID == "" && service.Port != 0:
		// Under one ID, the heartbeats of a second instance would keep a dead one passing.
		service.ID = fmt.Sprintf("%s-%d", service.Name, service.Port)
	}
	var err error
	if service.Meta, err = keyValues(cmd, "meta"); err != nil {
		return nil, err
	}
	var complained time.Time
	return &api.KeepAlive{
		Service: service, TTL: cmd.Duration("ttl"), DeregisterAfter: cmd.Duration("deregister-after"),
		OnError: func(err error) {
			if time.Since(complained) >= complainEvery {
				complained = time.Now()
				warn(cmd, "%v; trying again while the command runs", err)
			}
		},
	}, nil
}

func runRegistered(ctx context.Context, cmd *cli.Command) error {
	alive, err := keepAliveFromFlags(cmd)
	if err != nil {
		return err
	}
	probe, err := probeFromFlags(cmd)
	if err != nil {
		return err
	}
	client, err := newClient(cmd)
	if err != nil {
		return err
	}
	defer client.Close()
	alive.Agent = client.Agent()

	signals := make(chan os.Signal, len(subprocess.Forwarded))
	signal.Notify(signals, subprocess.Forwarded...)
	defer signal.Stop(signals)

	// A refusal will not pass by itself. An absent agent may, and must not keep the service from starting.
	err = alive.Register(ctx)
	if code := api.StatusCode(err); code != 0 && code < http.StatusInternalServerError && code != http.StatusTooManyRequests {
		return err
	}
	child, err := subprocess.Start(cmd.Args().Slice(), nil, os.Stdin, cmd.Root().Writer, cmd.Root().ErrWriter)
	if err != nil {
		code := exitCannotRun
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			code = exitNotFound
		}
		return cli.Exit(errors.Join(err, alive.Deregister(ctx)).Error(), code)
	}
	if probe != nil {
		defer startProbe(probe, alive)()
	}
	return supervise(ctx, cmd, child, alive, signals)
}

// supervise beats until the child ends or is told to, and returns once it has ended and is deregistered.
func supervise(ctx context.Context, cmd *cli.Command, child *subprocess.Child, alive *api.KeepAlive, signals <-chan os.Signal) error {
	exited := make(chan error, 1)
	go func() {
		code, err := child.Wait()
		if code != 0 {
			err = cli.Exit("", code)
		}
		exited <- err
	}()
	beating, deregister := context.WithCancel(ctx)
	defer deregister()
	deregistered := make(chan struct{})
	go func() {
		defer close(deregistered)
		if err := alive.Run(beating); err != nil {
			warn(cmd, "%v; it turns critical when its TTL runs out", err)
		}
	}()
	forward := func(received os.Signal) {
		if err := child.Signal(received); err != nil {
			warn(cmd, "pass on the signal %q: %v", received, err)
		}
	}

	// The first signal to stop is held until the instance is gone and the delay is over. A second is not.
	var held os.Signal
	var gone <-chan struct{}
	var due <-chan time.Time
	for {
		select {
		case err := <-exited:
			deregister()
			<-deregistered
			return err
		case received := <-signals:
			if held == nil && subprocess.Stops(received) {
				held, gone = received, deregistered
				deregister()
			} else {
				forward(received)
			}
		case <-gone:
			gone, due = nil, time.After(cmd.Duration("stop-delay"))
		case <-due:
			forward(held)
		}
	}
}
