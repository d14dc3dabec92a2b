// Package checks runs HTTP, TCP, UDP, gRPC and script checks and reports their
// results. It knows no storage and no cluster.
package checks

import (
	"cmp"
	"context"
	"crypto/tls"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// firstRunWithin bounds the wait for a new check's first result, whatever its interval.
const firstRunWithin = 2 * time.Second

// Options holds what all of an agent's checks share.
type Options struct {
	// OutputLimit is the most bytes of output that a check keeps. A definition
	// may only lower it. Zero means DefaultOutputLimit.
	OutputLimit int
	// OpenFiles is how many files the probes may hold in all. Zero means any number.
	OpenFiles int
	// TLS, if set, gives probes the agent's CAs and client certificate, or nil. Each run asks, since they can be reloaded.
	TLS func() *tls.Config
}

// Result is a check's state after one run.
type Result struct {
	// Status has the check's thresholds applied, so it may lag behind Output.
	Status pb.Status
	// Output is valid UTF-8 and within the limit.
	Output string
}

// Standing is where a check stands when its probe is started.
type Standing struct {
	// Status is the one that it has. Unset means critical.
	Status pb.Status
	// Due is the latest that the first run may start. It starts within two seconds in any case.
	Due time.Duration
	// Overdue says that Status is too old to trust. A success restores it, and a first failure is critical whatever the thresholds.
	Overdue bool
}

// Runner probes each check from a goroutine of its own, so a hung one delays no other.
type Runner struct {
	options Options
	// probe is Runner.runProbe, except in tests of the schedule.
	probe   func(context.Context, *pb.CheckDefinition) outcome
	lanes   *lanes // nil with no limit on open files
	running sync.WaitGroup

	mu    sync.Mutex       // also guards each task's tally and report
	tasks map[string]*task // nil once closed
}

type task struct {
	def    *pb.CheckDefinition
	cancel context.CancelFunc
	tally  tally
	report func(Result)
	last   history
}

// NewRunner returns a runner with no checks. Close it when done.
func NewRunner(options Options) *Runner {
	if options.OutputLimit <= 0 {
		options.OutputLimit = DefaultOutputLimit
	}
	r := &Runner{options: options, tasks: map[string]*task{}}
	r.probe = r.runProbe
	if options.OpenFiles > 0 {
		r.lanes = newLanes(options.OpenFiles)
	}
	return r
}

// Start probes def, which must not change afterwards, in place of whatever ran
// under id. Start never blocks.
//
// report is called after every run, with no lock held. A call may still be on
// its way when Start or Stop returns.
//
// If the definition and the status are those already running, and not overdue, only report is
// replaced. Otherwise a tool that registers again every few seconds would keep
// resetting the schedule and the count of failures, and pin a dead service as passing.
func (r *Runner) Start(id string, def *pb.CheckDefinition, from Standing, report func(Result)) {
	from.Status = cmp.Or(from.Status, pb.Status_CRITICAL)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tasks == nil {
		return
	}
	if old := r.tasks[id]; old != nil {
		if old.tally.status == from.Status && !from.Overdue && proto.Equal(old.def, def) {
			old.report = report
			return
		}
		old.cancel()
	}
	ctx, cancel := context.WithCancel(context.Background())
	t := &task{def: def, cancel: cancel, tally: newTally(def, from), report: report}
	if r.lanes != nil {
		t.last = r.lanes.historyFrom(from)
	}
	r.tasks[id] = t
	r.running.Go(func() { r.run(ctx, t, from.Due) })
}

// Stop ends the probe under id, if there is one. It never blocks.
func (r *Runner) Stop(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tasks[id]; t != nil {
		t.cancel()
		delete(r.tasks, id)
	}
}

// Close stops every probe and waits for them, and so for calls to report.
// Start does nothing afterwards.
func (r *Runner) Close() {
	r.mu.Lock()
	for _, t := range r.tasks {
		t.cancel()
	}
	r.tasks = nil
	r.mu.Unlock()
	r.running.Wait()
}

func (r *Runner) run(ctx context.Context, t *task, firstDue time.Duration) {
	interval := Interval(t.def)
	due := time.NewTimer(rand.N(max(min(firstDue, interval, firstRunWithin), 1)))
	defer due.Stop()
	// Checks that start together have their first runs close together. A shorter
	// first gap, of random length, spreads them out from then on.
	for gap := interval - rand.N(interval/2); ; gap = interval {
		select {
		case <-ctx.Done():
			return
		case <-due.C:
		}
		due.Reset(gap)
		seen := r.probeWithinLimit(ctx, t)
		if ctx.Err() != nil {
			return // being stopped says nothing about the target
		}

		r.mu.Lock()
		if seen.unseen {
			t.tally.distrust()
		}
		remark := t.tally.add(seen.status)
		status, report := t.tally.status, t.report
		r.mu.Unlock()
		report(Result{Status: status, Output: truncate(remark+seen.output, seen.rest, r.outputLimit(t.def))})
	}
}

func (r *Runner) outputLimit(def *pb.CheckDefinition) int {
	if own := int(def.GetOutputMaxSize()); own > 0 {
		return min(own, r.options.OutputLimit)
	}
	return r.options.OutputLimit
}
