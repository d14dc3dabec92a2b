package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name:  "reload",
		Usage: "Have the agent read its config files again",
		Description: `It does what SIGHUP does, and also tells you if a file is bad.

Example:
  muster reload`,
		Flags:        clientFlags(),
		ArgValidator: noArguments,
		Action: withClient(func(ctx context.Context, cmd *cli.Command, client *api.Client) error {
			if err := client.Agent().Reload(ctx); err != nil {
				return fmt.Errorf("reload: %w", err)
			}
			return say(cmd, "Configuration reload triggered")
		}),
	}
}
