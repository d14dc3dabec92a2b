package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/agent"
	"github.com/muster-registry/muster/agent/config"
)

func validateCommand() *cli.Command {
	return &cli.Command{
		Name:      "validate",
		Usage:     "check configuration files and directories",
		ArgsUsage: "PATH...",
		Description: `Reads the files as an agent would, and the certificates that they name. A lone
service file is enough, but a check needs the file of its service too.

Examples:
  muster validate /etc/muster.d
  muster validate web.json`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "config-format", Usage: "read every file as `FORMAT`: json or hcl"},
			&cli.BoolFlag{Name: "quiet", Usage: "print nothing if the files are valid"},
		},
		Action: func(_ context.Context, cmd *cli.Command) error {
			if !cmd.Args().Present() {
				return usageError(cmd, "name at least one file or directory")
			}
			c, warnings, err := config.Validate(cmd.Args().Slice(), cmd.String("config-format"))
			if err == nil {
				err = agent.ValidateWhole(c)
			}
			if err != nil || cmd.Bool("quiet") {
				return err
			}
			for _, warning := range warnings {
				warn(cmd, "%s", warning)
			}
			return say(cmd, "Configuration is valid!")
		},
	}
}
