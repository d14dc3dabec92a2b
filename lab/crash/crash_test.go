//go:build linux

package main

import (
	"testing"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

func TestKilledAgentKeepsWhatItAcknowledged(t *testing.T) {
	binary, err := rig.Build(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	count, err := run(t.Context(), t.TempDir(), binary, 10, 1)
	if err != nil || count.acknowledged == 0 {
		t.Errorf("%+v: %v", count, err)
	}
	count, err = runKeys(t.Context(), t.TempDir(), binary, 5, 1)
	if err != nil || count.acknowledged == 0 {
		t.Errorf("keys: %+v: %v", count, err)
	}
}

func TestLedgerAllowsOnlyWhatWasPromised(t *testing.T) {
	old := instance{Revision: "1", FirstCheckRevision: "1", SecondCheckRevision: "1", Status: "passing"}
	next := instance{Revision: "2", FirstCheckRevision: "2", SecondCheckRevision: "2", Status: "passing"}
	torn, failing := next, old
	torn.SecondCheckRevision, failing.Status = "1", "critical"
	orphan := instances(nil, map[string]api.AgentCheck{secondCheck("web"): {ServiceID: "web", Notes: "1"}})
	for name, test := range map[string]struct {
		promise promise
		shown   map[string]instance
		allowed bool
	}{
		"kept":                         {promise{old, nil}, map[string]instance{"web": old}, true},
		"in flight and absent":         {promise{old, &next}, map[string]instance{"web": old}, true},
		"in flight and whole":          {promise{old, &next}, map[string]instance{"web": next}, true},
		"in flight and torn":           {promise{old, &next}, map[string]instance{"web": torn}, false},
		"lost":                         {promise{old, nil}, nil, false},
		"lost behind one in flight":    {promise{old, &next}, nil, false},
		"an earlier revision":          {promise{next, nil}, map[string]instance{"web": old}, false},
		"an earlier status":            {promise{failing, nil}, map[string]instance{"web": old}, false},
		"back after its removal":       {promise{}, map[string]instance{"web": old}, false},
		"a check outlives its service": {promise{old, &instance{}}, orphan, false},
		"never written":                {promise{}, map[string]instance{"other": old}, false},
	} {
		if err := (ledger{"web": &test.promise}).settle(test.shown, &figures{}); (err == nil) != test.allowed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
