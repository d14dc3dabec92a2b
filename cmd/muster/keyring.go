package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func keyringCommand() *cli.Command {
	return &cli.Command{
		Name:  "keyring",
		Usage: "List or change the keys that encrypt gossip, on every node",
		Description: `Each step fails unless every living node took it, and is safe to repeat.

To rotate the key:
  muster keyring -install=NEW
  muster keyring -use=NEW
  muster keyring -remove=OLD`,
		Flags: clientFlags(
			&cli.BoolFlag{Name: "list", Usage: "list the keys, and how many nodes hold each"},
			&cli.BoolFlag{Name: "list-primary", Usage: "list the keys that nodes encrypt with"},
			textFlag("install", "let every node decrypt with `KEY`"),
			textFlag("use", "have every node encrypt with `KEY`, which must be installed"),
			textFlag("remove", "take `KEY`, which must not be in use, from every node"),
			// Scripts pass these. There is one datacenter, and nodes answer directly.
			&cli.BoolFlag{Name: "local-only", Hidden: true}, &cli.IntFlag{Name: "relay-factor", Hidden: true},
		),
		Action: withClient(runKeyring),
	}
}

func runKeyring(ctx context.Context, cmd *cli.Command, client *api.Client) error {
	asked := slices.DeleteFunc([]string{"list", "list-primary", "install", "use", "remove"}, func(flag string) bool { return !cmd.IsSet(flag) })
	if len(asked) != 1 || cmd.Args().Present() { // an argument is not quoted, since it is likely a key
		return usageError(cmd, "give one of -list, -list-primary, -install=KEY, -use=KEY and -remove=KEY, and nothing else")
	}
	operator := client.Operator()
	change, isChange := map[string]struct {
		apply func(context.Context, string) error
		done  string
	}{
		"install": {operator.InstallKey, "Installed"}, "use": {operator.UseKey, "Switched to"}, "remove": {operator.RemoveKey, "Removed"},
	}[asked[0]]
	if !isChange {
		return listKeys(ctx, cmd, operator)
	}
	if err := change.apply(ctx, cmd.String(asked[0])); err != nil {
		return fmt.Errorf("%s the key: %w", asked[0], err)
	}
	return say(cmd, "==> %s the gossip key", change.done)
}

func listKeys(ctx context.Context, cmd *cli.Command, operator api.Operator) error {
	keyrings, err := operator.Keys(ctx)
	if err != nil {
		return fmt.Errorf("list the keys: %w", err)
	}
	var lines []string
	for _, keyring := range keyrings {
		holders := keyring.Keys
		if cmd.Bool("list-primary") {
			holders = keyring.PrimaryKeys
		}
		lines = append(lines, keyring.Datacenter+" (LAN):")
		for _, node := range slices.Sorted(maps.Keys(keyring.Messages)) {
			lines = append(lines, fmt.Sprintf("  ===> %s: %s", node, keyring.Messages[node]))
		}
		for _, key := range slices.Sorted(maps.Keys(holders)) {
			lines = append(lines, fmt.Sprintf("  %s [%d/%d]", key, holders[key], keyring.NumNodes))
		}
	}
	return printLines(cmd, lines)
}
