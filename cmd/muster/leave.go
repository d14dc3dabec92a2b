package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func leaveCommand() *cli.Command {
	return &cli.Command{
		Name:  "leave",
		Usage: "Have the agent leave its cluster and stop",
		Description: `The node and its services go from the catalog, where a node that only stops is kept as failed.

Example:
  muster leave`,
		Flags:        clientFlags(),
		ArgValidator: noArguments,
		Action: withClient(func(ctx context.Context, cmd *cli.Command, client *api.Client) error {
			if err := client.Agent().Leave(ctx); err != nil {
				return fmt.Errorf("leave: %w", err)
			}
			return say(cmd, "Graceful leave complete")
		}),
	}
}
