//go:build linux

package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"
)

// report is the figures of a run.
type report struct{ lines []*line }

type line struct{ what, figure, miss string }

func (r *report) note(format string, args ...any) *line {
	r.lines = append(r.lines, &line{what: fmt.Sprintf(format, args...)})
	return r.lines[len(r.lines)-1]
}

func (l *line) is(figure string) *line {
	l.figure = figure
	return l
}

func (l *line) took(d time.Duration) *line { return l.is(round(d)) }

func (l *line) spread(times []time.Duration) *line {
	return l.is(fmt.Sprintf("median %s, p99 %s, worst %s", round(percentile(times, 50)), round(percentile(times, 99)), round(percentile(times, 100))))
}

// count is for what must never happen.
func (l *line) count(n int) { l.is(strconv.Itoa(n)).unless(n > 0, "there must be none") }

func (l *line) within(what string, d, bound time.Duration) {
	l.unless(d > bound, fmt.Sprintf("%s must be within %v", what, bound))
}

func (l *line) unless(missed bool, why string) {
	if missed {
		l.miss = "MISSED: " + why
	}
}

func (r *report) missed() bool {
	return slices.ContainsFunc(r.lines, func(l *line) bool { return l.miss != "" })
}

func (r *report) print(to io.Writer) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	for _, l := range r.lines {
		if _, err := fmt.Fprintf(table, "%s\t%s\t%s\n", l.what, l.figure, l.miss); err != nil {
			return err
		}
	}
	return table.Flush()
}

func round(d time.Duration) string { return d.Round(time.Millisecond).String() }

// percentile is the least time that p in a hundred are within, or 0 of none.
func percentile(times []time.Duration, p int) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[(len(times)*p+99)/100-1]
}
