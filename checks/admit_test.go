package checks

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

// crowd is a runner that is short of files. Targets that start with "bad" hang while hanging is set, and "slow" takes 3 s.
type crowd struct {
	*Runner
	hanging atomic.Bool

	mu             sync.Mutex
	inFlight, most int
	results        map[string][]timedResult
}

type timedResult struct {
	Result
	at time.Time
}

// The share of probes under a limit of 1,024.
const crowdFiles = 288

func newCrowd(t *testing.T, files int) *crowd {
	c := &crowd{Runner: NewRunner(Options{OpenFiles: files}), results: map[string][]timedResult{}}
	c.probe = func(ctx context.Context, def *pb.CheckDefinition) outcome {
		c.count(+1)
		defer c.count(-1)
		ctx, cancel := context.WithTimeout(ctx, Timeout(def))
		defer cancel()
		takes := time.Millisecond
		if def.Target == "slow" {
			takes = 3 * time.Second
		} else if strings.HasPrefix(def.Target, "bad") && c.hanging.Load() {
			takes = time.Hour
		}
		select {
		case <-time.After(takes):
			return passed("fine")
		case <-ctx.Done():
			return outcome{status: critical, output: context.Cause(ctx).Error()}
		}
	}
	t.Cleanup(c.Close)
	return c
}

func (c *crowd) count(delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight += delta
	c.most = max(c.most, c.inFlight)
}

func (c *crowd) add(id string, def *pb.CheckDefinition, status pb.Status) {
	c.Start(id, def, due(status), func(r Result) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.results[id] = append(c.results[id], timedResult{r, time.Now()})
	})
}

func (c *crowd) addBad(checks, targets int) {
	for i := range checks {
		c.add(fmt.Sprint("bad", i), every(time.Second, fmt.Sprint("bad", i%targets)), critical)
	}
}

// longestGap is the longest that a check went without a result.
func (c *crowd) longestGap(id string) (longest time.Duration) {
	for i, r := range c.results[id][1:] {
		longest = max(longest, r.at.Sub(c.results[id][i].at))
	}
	return longest
}

func TestHungProbesSpareTheRest(t *testing.T) {
	const checks = 600
	for _, targets := range []int{1, checks} {
		for _, fromTheStart := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, crowdFiles)
				c.add("quick", every(time.Second, "quick"), critical)
				c.add("slow", every(5*time.Second, "slow"), critical)
				time.Sleep(5 * time.Second)
				c.hanging.Store(fromTheStart)
				c.addBad(checks, targets)
				time.Sleep(2 * time.Second)
				c.hanging.Store(true)
				time.Sleep(time.Second)
				c.add("new", every(time.Second, "new"), critical)
				time.Sleep(22 * time.Second)
				c.hanging.Store(false)
				time.Sleep(12 * time.Second)
				c.Close()

				for id, interval := range map[string]time.Duration{"quick": time.Second, "slow": 5 * time.Second, "new": time.Second} {
					if gap := c.longestGap(id); gap > interval+100*time.Millisecond {
						t.Errorf("%d targets: %s went %v without a result", targets, id, gap)
					}
					for _, r := range c.results[id] {
						if r.Status != passing {
							t.Errorf("%d targets: %s got %v", targets, id, r.Result)
						}
					}
				}
				for i := range checks {
					id := fmt.Sprint("bad", i)
					if gap, last := c.longestGap(id), c.results[id][len(c.results[id])-1]; gap >= 12*time.Second || last.Status != passing {
						t.Fatalf("%d targets: %s went %v without a result, and ended as %v", targets, id, gap, last.Result)
					}
				}
				if c.most > crowdFiles/filesPerRun {
					t.Errorf("%d probes ran at once", c.most)
				}
				for _, l := range []*lane{c.lanes.quick, c.lanes.slow, c.lanes.untried, c.lanes.hung} {
					if len(l.places) > 0 || len(l.targets) > 0 {
						t.Errorf("a lane still has %d places taken, and %d targets", len(l.places), len(l.targets))
					}
				}
			})
		}
	}
}

func TestAProbeThatCannotRunIsCriticalInTimeAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 10)
		c.hanging.Store(true)
		c.add("holder", &pb.CheckDefinition{Target: "bad", Timeout: int64(time.Hour)}, passing)
		time.Sleep(time.Second)
		start := time.Now()
		c.add("waiter", &pb.CheckDefinition{Target: "bad", Timeout: int64(time.Second), FailuresBeforeCritical: 5}, passing)
		time.Sleep(5 * time.Second)
		c.Close()
		if r := c.results["waiter"][0]; r.Status != critical || !strings.Contains(r.Output, "open files") || r.at.Sub(start) > 2*time.Second {
			t.Errorf("got %v after %v", r.Result, r.at.Sub(start))
		}
	})
}

func TestNoProbeWaitsUnderAHighLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 20_000)
		c.hanging.Store(true)
		c.addBad(1500, 1)
		time.Sleep(2 * time.Second)
		c.Close()
		if c.most != 1500 {
			t.Errorf("%d of 1500 probes ran at once", c.most)
		}
	})
}
