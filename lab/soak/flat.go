//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/muster-registry/muster/lab/internal/rig"
)

// An allowance is how far a figure may rise and still be flat: an amount, plus a share of where it was.
type allowance struct{ amount, share float64 }

var (
	goroutineAllowance = allowance{amount: 5}
	fileAllowance      = allowance{amount: 3}
	heapAllowance      = allowance{amount: 128, share: 0.02}
	diskAllowance      = allowance{amount: 64, share: 0.05}
)

// judge drops the first third of the samples as warm-up, and compares the medians of the other two.
// Medians ignore a spike, and the sawtooth of a log that is cut now and then.
func (a allowance) judge(samples []float64) (middle, last float64, flat bool) {
	third := len(samples) / 3
	middle, last = rig.Median(samples[third:2*third]), rig.Median(samples[2*third:])
	return middle, last, last-middle <= a.amount+a.share*middle
}

func report(to io.Writer, all []*gauge) error {
	var rising error
	text := "\nnode\tfigure\twarm-up\tmiddle third\tlast third\t\n"
	for _, g := range all {
		middle, last, flat := g.allowed.judge(g.samples)
		verdict := "flat"
		if !flat {
			verdict = "RISING"
			rising = errors.Join(rising, fmt.Errorf("the %s of %s rose: %.0f", g.name, g.node, g.samples))
		}
		text += fmt.Sprintf("%s\t%s\t%.0f\t%.0f\t%.0f\t%s\n", g.node, g.name, rig.Median(g.samples[:len(g.samples)/3]), middle, last, verdict)
	}
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text)
	return errors.Join(err, table.Flush(), rising)
}
