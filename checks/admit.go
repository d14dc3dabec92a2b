package checks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	// A check whose last answer took longer than slowAfter is kept apart from the quick ones.
	slowAfter = 250 * time.Millisecond
	// A run is late after twice the time of the last, and this.
	lateAfter = 50 * time.Millisecond
	// A run that had to wait may end this long after its timeout. It is within the second after which a result is overdue.
	overtime = 500 * time.Millisecond

	shortOfFiles = "other probes hold this agent's share of open files; mend those that hang, or raise its limit (ulimit -n, LimitNOFILE or limits.open_files)"
)

var (
	errCutShort = errors.New("timed out early, because " + shortOfFiles)
	notRun      = outcome{status: pb.Status_CRITICAL, output: "Not run: " + shortOfFiles, unseen: true}
)

// history is what a check's last run says of its next. Only the check's own goroutine uses it.
type history struct {
	lane *lane
	took time.Duration
}

func (l *lanes) historyFrom(from Standing) history {
	if from.Status == pb.Status_CRITICAL {
		return history{lane: l.untried}
	}
	return history{lane: l.quick}
}

// probeWithinLimit runs a probe once there are files for it. However long it waits, it ends within its timeout and the overtime.
func (r *Runner) probeWithinLimit(ctx context.Context, t *task) outcome {
	if r.lanes == nil {
		return r.probe(ctx, t.def)
	}
	if takeNow(r.lanes.common) {
		defer func() { <-r.lanes.common }()
		return r.probeAndNote(ctx, t)
	}
	waiting, stopWaiting := context.WithTimeout(ctx, Timeout(t.def))
	defer stopWaiting()
	running, stopRunning := context.WithTimeoutCause(ctx, Timeout(t.def)+overtime, errCutShort)
	defer stopRunning()

	target := fmt.Sprint(t.def.GetTarget(), t.def.GetArgs(), t.def.GetTlsServerName(), hostHeader(t.def))
	// A run that is interrupted starts again in the hung lane, where none is.
	for {
		held := t.last.lane.enter(waiting, target)
		if held == nil {
			return notRun
		}
		if seen, finished := r.probeIn(running, t, held); finished {
			return seen
		}
		t.last = history{lane: r.lanes.hung}
	}
}

// probeIn runs a probe and leaves its place. Once it is late it gives way to any run that waits: it
// moves to the hung lane or, if that is full, is interrupted.
func (r *Runner) probeIn(ctx context.Context, t *task, held *place) (seen outcome, finished bool) {
	if held.lane == r.lanes.hung {
		defer held.leave(nil)
		return r.probeAndNote(ctx, t), true
	}
	late := time.NewTimer(2*t.last.took + lateAfter)
	defer late.Stop()
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	done := make(chan outcome, 1)
	go func() { done <- r.probeAndNote(ctx, t) }() // every return below has waited for it

	var wanted <-chan chan struct{}
	for {
		select {
		case seen := <-done:
			held.leave(nil)
			return seen, true
		case <-late.C:
			wanted = held.lane.wanted
		case waiter := <-wanted:
			moved := r.lanes.hung.enterNow(held.target)
			if moved == nil {
				interrupt()
				<-done
				held.leave(waiter)
				return outcome{}, false
			}
			held.leave(waiter)
			held, wanted = moved, nil
		}
	}
}

func (r *Runner) probeAndNote(ctx context.Context, t *task) outcome {
	started := time.Now()
	seen := r.probe(ctx, t.def)
	switch took := time.Since(started); {
	case ctx.Err() != nil || took >= Timeout(t.def):
		t.last = history{lane: r.lanes.hung}
	case took > slowAfter:
		t.last = history{r.lanes.slow, took}
	default:
		t.last = history{r.lanes.quick, took}
	}
	return seen
}
