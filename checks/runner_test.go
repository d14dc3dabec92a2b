package checks

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	passing  = pb.Status_PASSING
	warning  = pb.Status_WARNING
	critical = pb.Status_CRITICAL
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeRunner fails the target "down", hangs on "hung" and passes any other.
func fakeRunner(t *testing.T) *Runner {
	r := NewRunner(Options{})
	r.probe = func(ctx context.Context, def *pb.CheckDefinition) outcome {
		switch def.GetTarget() {
		case "hung":
			<-ctx.Done()
			return outcome{status: critical}
		case "down":
			return outcome{status: critical}
		default:
			return outcome{status: passing}
		}
	}
	t.Cleanup(r.Close)
	return r
}

func every(interval time.Duration, target string) *pb.CheckDefinition {
	return &pb.CheckDefinition{Interval: int64(interval), Target: target}
}

func due(status pb.Status) Standing { return Standing{Status: status, Due: time.Hour} }

func into(results chan<- Result) func(Result) { return func(r Result) { results <- r } }

func TestScheduleIsPromptStaggeredAndSteady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := fakeRunner(t), time.Now()
		r.Start("hung", every(time.Second, "hung"), due(passing), func(Result) { t.Error("a stopped run was reported") })
		runs := make([][]time.Duration, 100)
		for i := range runs {
			r.Start(fmt.Sprint(i), every(time.Hour, "up"), due(critical), func(Result) { runs[i] = append(runs[i], time.Since(start)) })
		}
		time.Sleep(3 * time.Hour)
		r.Close()

		minutes := map[time.Duration]bool{}
		for _, at := range runs {
			if len(at) < 3 || at[0] > 2*time.Second || at[1]-at[0] > time.Hour || at[2]-at[1] != time.Hour {
				t.Fatalf("a check ran at %v", at)
			}
			minutes[at[2].Truncate(time.Minute)] = true
		}
		if len(minutes) < 10 {
			t.Errorf("100 hourly checks run within %d distinct minutes", len(minutes))
		}
	})
}

func TestIntervalHasAFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := make(chan Result, 100)
		fakeRunner(t).Start("c", every(time.Nanosecond, "up"), due(critical), into(results))
		time.Sleep(10 * time.Second)
		if n := len(results); n < 9 || n > 11 {
			t.Errorf("ran %d times in 10s", n)
		}
	})
}

func TestRepeatedStartDoesNotPinPassing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fakeRunner(t)
		var mu sync.Mutex
		status, generation := passing, 0
		for range 400 {
			def := every(10*time.Second, "down")
			def.FailuresBeforeCritical = 3
			mu.Lock()
			generation++
			own := generation
			r.Start("c", def, due(status), func(result Result) {
				mu.Lock()
				defer mu.Unlock()
				if own == generation {
					status = result.Status
				}
			})
			mu.Unlock()
			time.Sleep(100 * time.Millisecond)
		}
		r.Close()
		if status != critical {
			t.Errorf("after 40s of failures the check is %v", status)
		}
	})
}

func TestReplaceStopAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, results := fakeRunner(t), make(chan Result, 100)
		r.Start("c", every(time.Hour, "up"), due(critical), into(results))
		if got := <-results; got.Status != passing {
			t.Fatalf("got %v", got)
		}
		r.Start("c", every(time.Hour, "down"), due(passing), into(results))
		if got := <-results; got.Status != critical {
			t.Fatalf("the new definition gave %v", got)
		}
		r.Stop("c")
		r.Stop("unknown")
		time.Sleep(2 * time.Hour)
		r.Close()
		r.Start("late", every(time.Second, "up"), due(critical), into(results))
		time.Sleep(time.Minute)
		if len(results) > 0 {
			t.Errorf("%d results came after Stop or Close", len(results))
		}
	})
}

func TestThresholds(t *testing.T) {
	statuses := map[rune]pb.Status{'p': passing, 'w': warning, 'c': critical}
	for _, test := range []struct {
		name                   string
		toPass, toWarn, toFail uint32
		start                  rune
		runs, want             string
	}{
		{"none", 0, 0, 0, 'c', "pwcp", "pwcp"},
		{"a first success is not enough", 3, 0, 0, 'c', "pppp", "ccpp"},
		{"a failure restarts the count", 2, 0, 0, 'c', "pcpp", "cccp"},
		{"a first failure is not enough", 0, 0, 3, 'p', "cccc", "ppcc"},
		{"a success restarts the count", 0, 0, 2, 'p', "cpcc", "pppc"},
		{"warning comes between", 0, 2, 4, 'p', "ccccp", "pwwcp"},
		{"a failure never improves", 0, 1, 3, 'c', "ccc", "ccc"},
		{"a warning is not held back", 3, 0, 0, 'p', "wpp", "wwp"},
	} {
		counts := newTally(&pb.CheckDefinition{
			SuccessBeforePassing: test.toPass, FailuresBeforeWarning: test.toWarn, FailuresBeforeCritical: test.toFail,
		}, Standing{Status: statuses[test.start]})
		for i, run := range test.runs {
			remark, want := counts.add(statuses[run]), statuses[rune(test.want[i])]
			if counts.status != want || (remark != "") != (want != statuses[run]) {
				t.Errorf("%s: run %d gave %v with the remark %q, want %v", test.name, i+1, counts.status, remark, want)
			}
		}
	}
}

func TestFirstRunDecidesOnAnOverdueResultAtOnce(t *testing.T) {
	for target, want := range map[string]pb.Status{"up": passing, "down": critical} {
		synctest.Test(t, func(t *testing.T) {
			def, results, start := every(time.Hour, target), make(chan Result, 1), time.Now()
			def.SuccessBeforePassing, def.FailuresBeforeCritical = 3, 3
			fakeRunner(t).Start("c", def, Standing{Status: passing, Overdue: true}, into(results))
			if got := <-results; got.Status != want || time.Since(start) != 0 {
				t.Errorf("a target that is %s is %v after %v, want %v at once", target, got.Status, time.Since(start), want)
			}
		})
	}
}
