package main

import "github.com/urfave/cli/v3"

// commands lists the subcommands, in the order that help shows them.
func commands() []*cli.Command {
	return []*cli.Command{
		aclCommand(),
		agentCommand(),
		catalogCommand(),
		forceLeaveCommand(),
		infoCommand(),
		joinCommand(),
		keygenCommand(),
		keyringCommand(),
		leaveCommand(),
		maintCommand(),
		membersCommand(),
		reloadCommand(),
		servicesCommand(),
		syncCommand(),
		tlsCommand(),
		validateCommand(),
		versionCommand(),
		watchCommand(),
	}
}
