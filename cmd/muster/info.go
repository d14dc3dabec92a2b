package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func infoCommand() *cli.Command {
	return &cli.Command{
		Name:  "info",
		Usage: "Print the agent's counters and its view of Raft and gossip",
		Description: `Examples:
  muster info
  muster info | grep leader_addr`,
		Flags:        clientFlags(),
		ArgValidator: noArguments,
		Action:       withClient(printInfo),
	}
}

func printInfo(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	self, err := client.Agent().Self(ctx)
	if err != nil {
		return fmt.Errorf("read the agent's statistics: %w", err)
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(self.Stats)) {
		fmt.Fprintf(&text, "%s:\n", printable(name))
		section := self.Stats[name]
		for _, key := range slices.Sorted(maps.Keys(section)) {
			fmt.Fprintf(&text, "\t%s = %s\n", printable(key), printable(section[key]))
		}
	}
	_, err = io.WriteString(cmd.Root().Writer, text.String())
	return err
}
