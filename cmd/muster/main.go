// Muster is a service registry that never reports a dead service as healthy.
// This command runs its agent and talks to a running one.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v3"
)

// The exit codes besides 0 are Consul's, since scripts test for them.
const (
	exitFailure        = 1
	exitNoMatch        = 2
	exitUnknownCommand = 127
)

func init() {
	// Help shows flags with one dash, as everyone types them. Two work as well.
	describe := cli.FlagStringer
	cli.FlagStringer = func(flag cli.Flag) string {
		names, usage, _ := strings.Cut(describe(flag), "\t")
		return strings.ReplaceAll(names, "--", "-") + "\t" + usage
	}
}

func main() {
	os.Exit(run(context.Background(), os.Args, os.Stdout, os.Stderr))
}

// run carries out a command line and returns its exit code. A command fails by
// returning an error, or cli.Exit for a code other than 1.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cli.Command{
		Name:  "muster",
		Usage: "a service registry that never reports a dead service as healthy",
		Description: `Examples:
  muster agent -dev
  muster services register -name=web -port=8080
  muster catalog services`,
		Commands:       commands(),
		Flags:          []cli.Flag{&cli.BoolFlag{Name: "version", Aliases: []string{"v"}, Usage: "print the version", Local: true}},
		Writer:         stdout,
		ErrWriter:      stderr,
		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // the default calls os.Exit
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.Bool("version") {
				return printVersion(cmd)
			}
			return needSubcommand(ctx, cmd)
		},
	}
	addAbsentCommands(root)
	applyConventions(root)

	err := root.Run(ctx, withoutProgramName(args))
	if err == nil {
		return 0
	}
	if err.Error() != "" {
		warn(root, "%v", err)
	}
	// Not any error with an exit code: a failed child process has one too.
	if exit, ok := err.(cli.ExitCoder); ok { //nolint:errorlint // only a command's own, unwrapped choice counts
		return exit.ExitCode()
	}
	return exitFailure
}

// applyConventions gives cmd and the commands below it the habits that they all share.
func applyConventions(cmd *cli.Command) {
	cmd.DisableSliceFlagSeparator = true // tags and HCL may hold commas
	cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
		return usageError(cmd, err.Error())
	}
	if len(cmd.Commands) == 0 {
		cmd.HideHelpCommand = true // "help" may be the name of a node or a file
	} else if cmd.Action == nil {
		cmd.Action = needSubcommand
	}
	for _, sub := range cmd.Commands {
		applyConventions(sub)
	}
}

func needSubcommand(_ context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return cli.Exit(usageError(cmd, fmt.Sprintf("unknown command %q", cmd.Args().First())), exitUnknownCommand)
	}
	show := cli.ShowSubcommandHelp
	if cmd == cmd.Root() {
		show = cli.ShowRootCommandHelp
	}
	if err := show(cmd); err != nil {
		return err
	}
	return cli.Exit("", exitFailure)
}

func usageError(cmd *cli.Command, problem string) error {
	return errors.New(problem + "; see `" + cmd.FullName() + " -help`")
}

// noArguments is the ArgValidator of a command that takes only flags.
func noArguments(_ context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError(cmd, fmt.Sprintf("unexpected argument %q", cmd.Args().First()))
	}
	return nil
}
