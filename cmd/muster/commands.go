package main

import "github.com/urfave/cli/v3"

// commands lists the subcommands, in the order that help shows them.
func commands() []*cli.Command {
	return []*cli.Command{
		agentCommand(),
		catalogCommand(),
		forceLeaveCommand(),
		infoCommand(),
		joinCommand(),
		keygenCommand(),
		leaveCommand(),
		maintCommand(),
		membersCommand(),
		reloadCommand(),
		servicesCommand(),
		syncCommand(),
		validateCommand(),
		versionCommand(),
		watchCommand(),
	}
}
