package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"
)

// absentCommands says, for each of Consul's commands that Muster lacks, what it has not.
var absentCommands = map[string]string{
	"connect":                       "service mesh",
	"config":                        "service mesh, or its config entries",
	"intention":                     "service mesh",
	"resource":                      "service mesh",
	"troubleshoot":                  "service mesh",
	"event":                         "user events",
	"exec":                          "remote execution",
	"rtt":                           "network coordinates",
	"peering":                       "cluster peering",
	"namespace":                     "namespaces",
	"partition":                     "partitions",
	"license":                       "licence keys",
	"debug":                         "debug archives; use `muster monitor`, `muster info` and /debug/pprof",
	"acl translate-rules":           "legacy ACLs",
	"operator area":                 "network areas",
	"operator autopilot get-config": "settings of autopilot outside its config files",
	"operator autopilot set-config": "settings of autopilot outside its config files",
	"operator autopilot state":      "such report; use `muster operator autopilot health`",
	"operator usage":                "usage reports; `muster health` counts the instances",
	"services export":               "cluster peering",
	"snapshot agent":                "agent for backups; run `muster snapshot save` from a timer",
	"snapshot decode":               "decoder for backups; `muster snapshot inspect` sums one up",
}

// addAbsentCommands has each say so, whatever its flags, where it would otherwise be taken for a typing mistake.
func addAbsentCommands(root *cli.Command) {
	for path, lacking := range absentCommands {
		parent, words := root, strings.Fields(path)
		for ; len(words) > 1; words = words[1:] {
			parent = parent.Command(words[0])
		}
		parent.Commands = append(parent.Commands, &cli.Command{
			Name: words[0], Hidden: true, SkipFlagParsing: true,
			Action: func(context.Context, *cli.Command) error {
				return cli.Exit(fmt.Sprintf("Consul's command `%s` is not implemented: Muster has no %s", path, lacking), exitUnknownCommand)
			},
		})
	}
}
