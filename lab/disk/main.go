//go:build linux

// Disk has strace fail each write, flush and rename of a node in turn. The node must then take further writes,
// start again after a kill, and hold all that it acknowledged. See docs/contributing/testing.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"

	"github.com/muster-registry/muster/lab/internal/rig"
)

func main() {
	only := flag.String("only", "", "run only the sweeps whose `SCENARIO/CALL` matches this regular expression")
	rig.Main(func(ctx context.Context, dir, binary string) error {
		chosen, err := regexp.Compile(*only)
		if err != nil {
			return fmt.Errorf("-only: %w", err)
		}
		if _, err := exec.LookPath("strace"); err != nil {
			return fmt.Errorf("install strace: %w", err)
		}
		s := &sweeper{dir: dir, binary: binary, out: os.Stdout, faults: map[fault]int{}}
		err = s.run(ctx, chosen)
		s.report()
		return err
	})
}

type sweeper struct {
	dir, binary string
	out         io.Writer

	trials   int
	faults   map[fault]int
	failures []error
}

func (s *sweeper) run(ctx context.Context, chosen *regexp.Regexp) error {
	for _, scenario := range scenarios {
		for _, call := range scenario.calls {
			if ctx.Err() == nil && chosen.MatchString(scenario.name+"/"+call) {
				s.sweep(ctx, scenario, call)
			}
		}
	}
	if s.trials == 0 && len(s.failures) == 0 {
		return errors.Join(errors.New("no call was made to fail"), ctx.Err())
	}
	return errors.Join(errors.Join(s.failures...), ctx.Err())
}

// sweep fails the first call of a kind, then the second, and so on until the scenario makes no more.
func (s *sweeper) sweep(ctx context.Context, scenario scenario, call string) {
	trialsBefore, failuresBefore := s.trials, len(s.failures)
	for nth := 1; ctx.Err() == nil; nth++ {
		made, err := runTrial(ctx, s.dir, s.binary, scenario, injection{call, nth})
		if err != nil {
			s.failures = append(s.failures, fmt.Errorf("%s/%s, call %d: %w", scenario.name, call, nth, err))
		}
		if made == nil {
			break
		}
		s.trials++
		s.faults[*made]++
	}
	s.say("%-30s %3d faults, %d failures", scenario.name+"/"+call, s.trials-trialsBefore, len(s.failures)-failuresBefore)
}

func (s *sweeper) report() {
	s.say("\n%d faults, %d failures", s.trials, len(s.failures))
	lines := map[string]int{}
	for fault, count := range s.faults {
		lines[fault.String()] = count
	}
	for _, line := range slices.Sorted(maps.Keys(lines)) {
		s.say("%-30s %3d faults", line, lines[line])
	}
}

func (s *sweeper) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.out, format+"\n", args...) // the exit code tells the result too
}
