package checks

import (
	"context"
	"errors"
	"os/exec"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/subprocess"
)

// warningExitCode is from the Nagios plugin convention: 0 passes, 1 warns and the rest fail.
const warningExitCode = 1

func probeScript(ctx context.Context, def *pb.CheckDefinition, limit int) outcome {
	printed := &capture{limit: limit}
	cmd := subprocess.Command(ctx, def.GetArgs())
	cmd.Stdout, cmd.Stderr = printed, printed
	err := subprocess.Run(cmd)

	seen := outcome{status: pb.Status_PASSING, output: string(printed.kept), rest: printed.rest}
	if err == nil {
		return seen
	}
	// The arguments stay out of the output, since they may hold secrets.
	failure := failed(ctx, "script "+def.GetArgs()[0], err)
	seen.status = failure.status
	exit, ok := errors.AsType[*exec.ExitError](err)
	// On Windows a killed process seems to have exited, with the code of a warning.
	exited := ok && exit.Exited() && ctx.Err() == nil
	if exited && exit.ExitCode() == warningExitCode {
		seen.status = pb.Status_WARNING
	}
	switch {
	case seen.output == "":
		seen.output = failure.output
	case !exited:
		seen.output = failure.output + "\n" + seen.output
	}
	return seen
}
