//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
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
				return profiled(ctx, n.URL()+"/debug/pprof/goroutine?debug=1", token, goroutineCount)
			}},
			&gauge{node: n.Name, name: "heap KiB", allowed: heapAllowance, read: func(ctx context.Context) (float64, error) {
				// Twice, because what is in a sync.Pool outlives one collection.
				url := n.URL() + "/debug/pprof/heap?debug=1&gc=1"
				first, firstErr := profiled(ctx, url, token, liveHeap)
				second, secondErr := profiled(ctx, url, token, liveHeap)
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

// profiled picks a number out of a profile in text form.
func profiled(ctx context.Context, url, token string, number *regexp.Regexp) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	match := number.FindSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("%s answered %s without %q", url, response.Status, number)
	}
	return strconv.ParseFloat(string(match[1]), 64)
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
