package batch_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/internal/batch"
)

func TestRequestsThatWaitShareBoundedBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full, stopped := errors.New("full"), errors.New("stopped")
		var sent [][]int
		queue := batch.New(batch.Options[int, int]{
			Send: func(_ context.Context, requests []int) ([]int, error) {
				sent = append(sent, requests)
				time.Sleep(time.Second)
				return requests, nil
			},
			Size:  func(int) batch.Size { return batch.Size{Items: 1} },
			Batch: batch.Size{Items: 2}, Waiting: batch.Size{Items: 4}, InFlight: 1, Patience: time.Hour, Full: full, Stopped: stopped,
		})
		running, stop := context.WithCancel(t.Context())
		go queue.Run(running)
		add := func(ctx context.Context, requests ...int) []*batch.Pending[int, int] {
			pending, err := queue.Add(ctx, requests...)
			if err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			return pending
		}
		add(t.Context(), 1)
		abandoned, abandon := context.WithCancel(t.Context())
		add(abandoned, 2)
		abandon()
		pending := add(t.Context(), 3, 4, 5)
		if _, err := queue.Do(t.Context(), 6); !errors.Is(err, full) {
			t.Errorf("past the bound: %v", err)
		}
		if result, err := pending[2].Wait(); result != 5 || err != nil || !slices.EqualFunc(sent, [][]int{{1}, {3, 4}, {5}}, slices.Equal) {
			t.Errorf("got %d and %v, in the batches %v", result, err, sent)
		}
		stop()
		synctest.Wait()
		if _, err := queue.Do(t.Context(), 7); !errors.Is(err, stopped) {
			t.Errorf("after the end: %v", err)
		}
	})
}
