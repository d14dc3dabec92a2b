//go:build linux

package rig

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// Main is the main function of a program in lab, after it has defined its own flags. It calls run with a new
// directory and a built Muster. If run fails, it keeps the directory with the nodes' logs, and exits with 1.
func Main(run func(ctx context.Context, dir, binary string) error) {
	binary := flag.String("binary", "", "the muster to run, in place of one built from this tree")
	flag.Parse()
	if flag.NArg() > 0 {
		exit(fmt.Errorf("%q is not a flag; see -help", flag.Arg(0)))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	dir, err := os.MkdirTemp("", "muster-lab-")
	if err == nil && *binary == "" {
		*binary, err = Build(ctx, dir)
	}
	if err == nil {
		if err = run(ctx, dir, *binary); err != nil {
			err = fmt.Errorf("%w\nThe nodes' data and logs are in %s", err, dir)
		}
	}
	stop()
	if err == nil {
		err = os.RemoveAll(dir)
	}
	if err != nil {
		exit(err)
	}
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}
