package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v3"
)

func monitorCommand() *cli.Command {
	return &cli.Command{
		Name:  "monitor",
		Usage: "Follow the agent's log, at any level",
		Description: `The agent's own log keeps its level.

Example:
  muster monitor -log-level=debug`,
		Flags: clientFlags(
			&cli.StringFlag{Name: "log-level", Value: "info", Usage: "the least `LEVEL` to show: trace, debug, info, warn or error"},
			&cli.BoolFlag{Name: "log-json", Usage: "print each line as JSON"},
		),
		ArgValidator: noArguments,
		Action:       followLog,
	}
}

func followLog(ctx context.Context, cmd *cli.Command) error {
	client, err := newClient(cmd)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	log, err := client.Agent().Monitor(ctx, cmd.String("log-level"), cmd.Bool("log-json"))
	if err != nil {
		return withAddressHint(fmt.Errorf("follow the log: %w", err))
	}
	defer log.Close()
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, maxInputBytes)
	for lines.Scan() {
		if err := printLines(cmd, []string{lines.Text()}); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return nil // being stopped is no failure
	}
	return errors.Join(errors.New("the log has ended: the agent has stopped, or the token no longer works"), lines.Err())
}
