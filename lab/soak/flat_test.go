//go:build linux

package main

import (
	"io"
	"testing"
)

func TestOnlyLastingGrowthFails(t *testing.T) {
	for name, test := range map[string]struct {
		allowed allowance
		at      func(sample int) int
		flat    bool
	}{
		"a cache that fills while warming up": {heapAllowance, func(s int) int { return 4000 + 200*min(s, 28) }, true},
		"a log that is cut now and then":      {diskAllowance, func(s int) int { return 2000 + 300*(s%5) }, true},
		"a spike at the end":                  {goroutineAllowance, func(s int) int { return 80 + 500*(s/88) }, true},
		"a goroutine in every fourth sample":  {goroutineAllowance, func(s int) int { return 80 + s/4 }, false},
		"a file in every sixth sample":        {fileAllowance, func(s int) int { return 30 + s/6 }, false},
		"a KiB of heap a second":              {heapAllowance, func(s int) int { return 8000 + 13*s }, false},
		"a leak under a sawtooth":             {diskAllowance, func(s int) int { return 2000 + 300*(s%5) + 20*s }, false},
		"a leak that starts late":             {heapAllowance, func(s int) int { return 8000 + 100*max(s-60, 0) }, false},
	} {
		g := &gauge{allowed: test.allowed}
		for s := range samplesPerRun {
			g.samples = append(g.samples, float64(test.at(s)))
		}
		if err := report(io.Discard, []*gauge{g}); (err == nil) != test.flat {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
