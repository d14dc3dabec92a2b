package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/internal/version"
)

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "Print the version of this binary",
		Description: `Examples:
  muster version
  muster version -format=json`,
		Flags:        []cli.Flag{formatFlag()},
		ArgValidator: noArguments,
		Action: func(_ context.Context, cmd *cli.Command) error {
			if wantsJSON(cmd) {
				return printJSON(cmd, struct{ Version, Revision, ConsulAPI string }{version.Muster, version.Revision(), version.ConsulAPI})
			}
			return printVersion(cmd)
		},
	}
}

func printVersion(cmd *cli.Command) error {
	lines := []string{"Muster v" + version.Muster}
	if revision := version.Revision(); revision != "" {
		lines = append(lines, "Revision "+revision)
	}
	return printLines(cmd, append(lines, "Serves the discovery API of Consul "+version.ConsulAPI))
}
