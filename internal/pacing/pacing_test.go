package pacing

import (
	"testing"
	"time"
)

func TestAllowanceGrowsInStepsUpToItsLimit(t *testing.T) {
	for agents, want := range map[int]time.Duration{0: 0, ManyAgents - 1: 0, ManyAgents: time.Second, 1_000_000: time.Duration(MaxAllowance)} {
		if got := time.Duration(AllowanceFor(agents)); got != want {
			t.Errorf("%d agents get %v, want %v", agents, got, want)
		}
	}
	if low, high := Received(-1), Received(int64(time.Hour)); low != 0 || high != MaxAllowance {
		t.Errorf("a message can give from %v to %v", low, high)
	}
}

// Agents and servers each go by some of the figures, and rely on how they stand to the others.
func TestFiguresAgreeAtEverySize(t *testing.T) {
	for agents := 0; agents <= 10*ManyAgents; agents += ManyAgents {
		a := AllowanceFor(agents)
		if a.ProgressEvery() >= a.SyncHedgeAfter() {
			t.Errorf("%d agents hedge after %v, before the progress at %v", agents, a.SyncHedgeAfter(), a.ProgressEvery())
		}
		if idle := a.Extend(time.Second); a.SilentAfter() < 2*idle {
			t.Errorf("one of %d agents that speaks every %v is silent after %v", agents, idle, a.SilentAfter())
		}
		if stretch := a.DigestStretch(); stretch < 1 || stretch > MaxDigestStretch {
			t.Errorf("%d agents would not take a stretch of %d", agents, stretch)
		}
	}
}
