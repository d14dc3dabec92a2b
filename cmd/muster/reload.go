package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name:  "reload",
		Usage: "Have the agent read its config files again",
		Description: `It does what SIGHUP does, and also tells you if a file is bad, or which changed keys need a restart.

Example:
  muster reload`,
		Flags:        clientFlags(),
		ArgValidator: noArguments,
		Action: withClient(func(ctx context.Context, cmd *cli.Command, client *api.Client) error {
			report, err := client.Agent().ReloadAndReport(ctx)
			if err != nil {
				return fmt.Errorf("reload: %w", err)
			}
			lines := []string{"Configuration reload triggered"}
			if keys := report.RestartRequired; len(keys) > 0 {
				lines = append(lines, "These keys have changed, and take effect only after a restart: "+strings.Join(keys, ", "))
			}
			return printLines(cmd, lines)
		}),
	}
}
