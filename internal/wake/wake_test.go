package wake

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitEndsAtTheFirstCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		wait := func(name string, woken <-chan struct{}, want time.Duration, wantLive bool) {
			start := time.Now()
			if live := Wait(ctx, woken, time.Second); live != wantLive || time.Since(start) != want {
				t.Errorf("%s: returned %t after %v", name, live, time.Since(start))
			}
		}
		var all All
		first, second := all.Next(), all.Next()
		all.Wake()
		wait("one waiter", first, 0, true)
		wait("another", second, 0, true)
		wait("one that came after the wake", all.Next(), time.Second, true)

		one := NewOne()
		one.Wake()
		one.Wake()
		wait("a loop", one, 0, true)
		wait("the same loop again", one, time.Second, true)
		wait("the context's end", nil, 500*time.Millisecond, false)
	})
}
