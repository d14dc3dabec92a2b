package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/agent/config"
)

// agentFlags returns the flags of the agent command. Those that have no effect are left out of its help.
func agentFlags() []cli.Flag {
	paths := new(configPaths)
	flags := []cli.Flag{
		&cli.BoolFlag{Name: "dev", Usage: "run a lone server on loopback that needs no configuration and keeps nothing", HideDefault: true},
		&cli.GenericFlag{Name: "config-file", Usage: "read this JSON or HCL `file`; may be repeated", Value: paths},
		&cli.GenericFlag{Name: "config-dir", Usage: "read the .json and .hcl files in this `directory`; may be repeated", Value: paths},
	}
	for _, flag := range new(config.Flags).All() {
		name, usage, hidden := flag.Name, flag.Help, flag.Help == ""
		switch flag.Field.(type) {
		case **string:
			flags = append(flags, &cli.StringFlag{Name: name, Usage: usage, Hidden: hidden})
		case **bool:
			flags = append(flags, &cli.BoolFlag{Name: name, Usage: usage, Hidden: hidden, HideDefault: true})
		case **int:
			flags = append(flags, &cli.IntFlag{Name: name, Usage: usage, Hidden: hidden, HideDefault: true})
		case *[]string:
			flags = append(flags, &cli.StringSliceFlag{Name: name, Usage: usage, Hidden: hidden})
		}
	}
	return flags
}

// readAgentFlags returns the flags that were given to a command that has agentFlags.
func readAgentFlags(cmd *cli.Command) (config.Flags, error) {
	if cmd.Args().Present() {
		// Not quoted, since a slip in quoting can leave a key or a token here.
		return config.Flags{}, usageError(cmd, fmt.Sprintf("%s takes only flags; turn one off as in -server=false", cmd.Name))
	}
	flags := config.Flags{Dev: cmd.Bool("dev")}
	if paths, ok := cmd.Value("config-file").([]string); ok {
		flags.ConfigPaths = paths
	}
	for _, flag := range flags.All() {
		if !cmd.IsSet(flag.Name) {
			continue
		}
		switch field := flag.Field.(type) {
		case **string:
			*field = new(cmd.String(flag.Name))
		case **bool:
			*field = new(cmd.Bool(flag.Name))
		case **int:
			*field = new(cmd.Int(flag.Name))
		case *[]string:
			*field = cmd.StringSlice(flag.Name)
		}
	}
	err := addImageDefaults(&flags)
	return flags, err
}

// configPaths is the value of both -config-file and -config-dir, since files merge in the order given.
type configPaths []string

func (p *configPaths) Set(path string) error {
	*p = append(*p, path)
	return nil
}

func (p *configPaths) String() string { return strings.Join(*p, " ") }
func (p *configPaths) Get() any       { return []string(*p) }
