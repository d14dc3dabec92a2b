package task

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTasksRunTogetherUntilStopWhichWaitsForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		slowToEnd := func(ctx context.Context) {
			running.Add(1)
			<-ctx.Done()
			time.Sleep(time.Second)
			running.Add(-1)
		}
		stop := Start(slowToEnd, func(context.Context) {}, slowToEnd)
		time.Sleep(time.Hour)
		if got := running.Load(); got != 2 {
			t.Errorf("%d tasks are running, want 2", got)
		}
		stop()
		if got := running.Load(); got != 0 {
			t.Errorf("%d tasks outlasted stop", got)
		}
	})
}
