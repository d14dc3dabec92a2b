package main

import "github.com/urfave/cli/v3"

// commands lists the subcommands, in the order that help shows them.
func commands() []*cli.Command {
	return []*cli.Command{
		aclCommand(),
		agentCommand(),
		catalogCommand(),
		drainCommand(),
		forceLeaveCommand(),
		healthCommand(),
		importCommand(),
		infoCommand(),
		joinCommand(),
		keygenCommand(),
		keyringCommand(),
		kvCommand(),
		leaveCommand(),
		lockCommand(),
		loginCommand(),
		logoutCommand(),
		maintCommand(),
		membersCommand(),
		monitorCommand(),
		operatorCommand(),
		reloadCommand(),
		runCommand(),
		servicesCommand(),
		snapshotCommand(),
		syncCommand(),
		tlsCommand(),
		validateCommand(),
		versionCommand(),
		watchCommand(),
		whyCommand(),
	}
}
