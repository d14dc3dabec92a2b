// Package task gives goroutines an owner.
package task

import (
	"context"
	"sync"
)

// Start runs each task until the returned function is called, which waits for them all.
func Start(tasks ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() { task(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
