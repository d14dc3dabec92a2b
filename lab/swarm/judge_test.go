//go:build linux

package main

import (
	"slices"
	"testing"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

func at(ms int) time.Time { return time.UnixMilli(int64(ms)) }

func TestLedgerTellsFalseLateAndMissingExpiries(t *testing.T) {
	critical := func(id string) []*pb.Entry {
		return []*pb.Entry{{Service: &pb.Service{Id: id}, Checks: []*pb.Check{{Status: pb.Status_CRITICAL}}}}
	}
	l := newLedger()
	l.expect("dead", span{at(1000), at(1100)})
	l.note("a", at(1300), critical("dead"))
	l.note("a", at(1900), critical("dead")) // only the first counts
	if late, missing := l.lateness([]string{"a", "b"}); !slices.Equal(late, []time.Duration{200 * time.Millisecond}) || missing != 1 {
		t.Errorf("late by %v with %d missing, want 200ms and one", late, missing)
	}
	if falsely, _ := l.falseExpiries(); len(falsely) != 0 {
		t.Errorf("false expiries %q, want none yet", falsely)
	}

	l.note("b", at(999), critical("dead"))
	l.note("b", at(2000), critical("beating"))
	if falsely, answers := l.falseExpiries(); len(falsely) != 2 || answers != 4 {
		t.Errorf("false expiries %q in %d answers, want the early one and the beating one in 4", falsely, answers)
	}
}

func TestStopwatchWaitsForTheNewStatusAndSetsElectionsApart(t *testing.T) {
	w := stopwatch{pending: map[*instance]change{}}
	w.start(&instance{service: "web", id: "calm"}, pb.Status_PASSING, at(0))
	w.start(&instance{service: "web", id: "disturbed"}, pb.Status_WARNING, at(90))
	w.start(&instance{service: "db", id: "lost"}, pb.Status_WARNING, at(0))
	w.saw("web", []byte(`["calmer", "disturbed"]`), at(10))
	w.saw("web", []byte(`["calm", "disturbed"]`), at(20))
	w.saw("web", []byte(`["calm"]`), at(590))

	calm, disturbed, pending := w.read([]span{{at(100), at(500)}})
	if !slices.Equal(calm, []time.Duration{20 * time.Millisecond}) || !slices.Equal(disturbed, []time.Duration{500 * time.Millisecond}) || pending != 1 {
		t.Errorf("calm %v, disturbed %v and %d pending; want 20ms, 500ms and one", calm, disturbed, pending)
	}
}

func TestReportMissesABoundByThePercentile(t *testing.T) {
	for slow, want := range map[int]bool{1: false, 2: true} {
		times := slices.Concat(slices.Repeat([]time.Duration{time.Second}, slow), make([]time.Duration, 100-slow))
		r := &report{}
		if r.note("changes").within("p99", percentile(times, 99), changeBound); r.missed() != want {
			t.Errorf("with %d slow changes in 100, missed is %v", slow, r.missed())
		}
	}
}
