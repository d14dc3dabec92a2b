//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/muster-registry/muster/lab/internal/rig"
)

// A gauge is one figure of one node, over time.
type gauge struct {
	node, name string
	allowed    allowance
	read       func(context.Context) (float64, error)
	samples    []float64
}

var (
	goroutineCount = regexp.MustCompile(`goroutine profile: total (\d+)`)
	liveHeap       = regexp.MustCompile(`# HeapAlloc = (\d+)`)
)

// gauges leaves out all but the disk of the restless node, since each restart resets the rest.
func gauges(steady []*rig.Node, restless *rig.Node, token string) (all []*gauge) {
	disk := func(n *rig.Node) *gauge {
		return &gauge{node: n.Name, name: "disk KiB", allowed: diskAllowance, read: func(context.Context) (float64, error) { return diskKiB(n.DataDir) }}
	}
	for _, n := range steady {
		all = append(all,
			&gauge{node: n.Name, name: "goroutines", allowed: goroutineAllowance, read: func(ctx context.Context) (float64, error) {
				return n.Scrape(ctx, "/debug/pprof/goroutine?debug=1", token, goroutineCount)
			}},
			&gauge{node: n.Name, name: "heap KiB", allowed: heapAllowance, read: func(ctx context.Context) (float64, error) {
				// Twice, because what is in a sync.Pool outlives one collection.
				const path = "/debug/pprof/heap?debug=1&gc=1"
				first, firstErr := n.Scrape(ctx, path, token, liveHeap)
				second, secondErr := n.Scrape(ctx, path, token, liveHeap)
				return min(first, second) / 1024, errors.Join(firstErr, secondErr)
			}},
			&gauge{node: n.Name, name: "files", allowed: fileAllowance, read: func(context.Context) (float64, error) {
				usage, err := n.Usage()
				return float64(usage.Files), err
			}},
			disk(n),
		)
	}
	return append(all, disk(restless))
}

func sample(ctx context.Context, all []*gauge, every time.Duration) error {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for range samplesPerRun {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		for _, g := range all {
			value, err := g.read(ctx)
			if err != nil {
				return fmt.Errorf("read the %s of %s: %w", g.name, g.node, err)
			}
			g.samples = append(g.samples, value)
		}
	}
	return nil
}

// diskKiB counts blocks, as du does. A bbolt file's length doubles ahead of its use.
func diskKiB(dir string) (total float64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil // an old snapshot went meanwhile
		} else if err == nil {
			total += float64(info.Sys().(*syscall.Stat_t).Blocks) / 2
		}
		return err
	})
	return total, err
}
