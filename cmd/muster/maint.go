package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func maintCommand() *cli.Command {
	return &cli.Command{
		Name:  "maint",
		Usage: "Take the node or one instance out of service, or put it back",
		Description: `Maintenance adds a critical check, which stays until you disable it.
With no flags, the command lists what is in maintenance on this agent.

Examples:
  muster maint -enable -reason='new kernel'
  muster maint -enable -service=web-1
  muster maint -disable -service=web-1`,
		Flags: clientFlags(
			&cli.BoolFlag{Name: "enable", Usage: "begin maintenance"},
			&cli.BoolFlag{Name: "disable", Usage: "end maintenance"},
			&cli.StringFlag{Name: "service", Usage: "the `ID` of one instance, instead of the whole node"},
			&cli.StringFlag{Name: "reason", Usage: "`TEXT` for whoever wonders why"},
		),
		ArgValidator: noArguments,
		Action:       withClient(changeMaintenance),
	}
}

func changeMaintenance(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	enable, disable := cmd.Bool("enable"), cmd.Bool("disable")
	service, reason := cmd.String("service"), cmd.String("reason")
	switch {
	case enable && disable:
		return usageError(cmd, "give -enable or -disable, not both")
	case reason != "" && !enable:
		return usageError(cmd, "-reason needs -enable")
	case cmd.IsSet("service") && service == "":
		// An unset shell variable must not take the whole node out of service.
		return usageError(cmd, "-service is empty; give an ID, or leave the flag out for the whole node")
	case service != "" && !enable && !disable:
		return usageError(cmd, "-service needs -enable or -disable")
	case !enable && !disable:
		return listMaintenance(ctx, cmd, client)
	}

	state := "disabled"
	if enable {
		state = "enabled"
	}
	if service == "" {
		if err := client.Agent().SetNodeMaintenance(ctx, enable, reason); err != nil {
			return fmt.Errorf("change the node's maintenance: %w", err)
		}
		return say(cmd, "Node maintenance is now %s", state)
	}
	if err := client.Agent().SetServiceMaintenance(ctx, service, enable, reason); err != nil {
		return fmt.Errorf("change the maintenance of %q: %w", service, err)
	}
	return say(cmd, "Service maintenance is now %s for %q", state, service)
}

func listMaintenance(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	checks, err := client.Agent().Checks(ctx, api.Query{})
	if err != nil {
		return fmt.Errorf("list the agent's checks: %w", err)
	}
	var lines []string
	for _, id := range slices.Sorted(maps.Keys(checks)) {
		switch check := checks[id]; {
		case id == api.NodeMaintenanceID:
			lines = append(lines, "Node:", "  Name:   "+check.Node, "  Reason: "+check.Notes, "")
		case strings.HasPrefix(id, api.ServiceMaintenancePrefix):
			lines = append(lines, "Service:", "  ID:     "+check.ServiceID, "  Reason: "+check.Notes, "")
		}
	}
	return printLines(cmd, lines)
}
