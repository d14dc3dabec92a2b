//go:build linux

// Disk has strace fail each write, flush and rename of a node in turn. The node must then take further writes,
// start again after a kill, and hold all that it acknowledged. See docs/formats.md.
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

// strace counts calls for each thread, and a goroutine can change threads. So the nth call may be missed, and is tried this often.
const triesForEachCall = 3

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
			if chosen.MatchString(scenario.name + "/" + call) {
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
	failuresBefore, reached := len(s.failures), map[int]bool{}
	var last trace
	for nth := 1; ctx.Err() == nil; nth++ {
		last = s.failCall(ctx, scenario, injection{call: call, nth: nth})
		if last.first == 0 {
			break
		}
		reached[last.first] = true
	}
	s.say("%-30s %2d of %2d calls reached, %d failures", scenario.name+"/"+call, len(reached), max(last.calls, len(reached)), len(s.failures)-failuresBefore)
}

// failCall returns a trace with no fault if no thread makes that many calls.
func (s *sweeper) failCall(ctx context.Context, scenario scenario, inject injection) (seen trace) {
	for range triesForEachCall {
		var err error
		seen, err = runTrial(ctx, s.dir, s.binary, scenario, inject)
		if err != nil {
			s.failures = append(s.failures, fmt.Errorf("%s/%s, call %d %v: %w", scenario.name, inject.call, inject.nth, seen.faults, err))
		}
		for _, fault := range seen.faults {
			s.faults[fault]++
		}
		if seen.first > 0 {
			s.trials++
			break
		}
		if err != nil || seen.calls < inject.nth {
			break
		}
	}
	return seen
}

func (s *sweeper) report() {
	s.say("\n%d trials with a fault, of which %d failed", s.trials, len(s.failures))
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
