//go:build linux

package main

import (
	"errors"
	"os/exec"
	"regexp"
	"testing"

	"github.com/muster-registry/muster/lab/internal/rig"
)

func TestNothingAcknowledgedIsLostToADiskFault(t *testing.T) {
	if _, err := exec.LookPath("strace"); err != nil {
		t.Skip("strace is not installed")
	}
	binary, err := rig.Build(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	s := &sweeper{dir: t.TempDir(), binary: binary, out: t.Output(), faults: map[fault]int{}}
	chosen := regexp.MustCompile(`^((agent|server)-write/fdatasync|(agent-keyring|server-first-start)/write|server-restore/fsync)$`)
	if err := s.run(t.Context(), chosen); err != nil {
		t.Error(err)
	}
	for _, wanted := range []fault{{"agent.db", "fdatasync"}, {"raft.db", "fdatasync"}, {"snapshots", "fsync"}, {"serf", "write"}, {"node-id", "write"}} {
		if s.faults[wanted] == 0 {
			t.Errorf("no %v was made to fail", wanted)
		}
	}
}

func TestLedgerAllowsOnlyWhatWasPromised(t *testing.T) {
	refused := errors.New("refused")
	for name, test := range map[string]struct {
		wanted                 promise
		answer                 error
		before, after, allowed bool
	}{
		"kept":                       {present, nil, true, true, true},
		"lost":                       {present, nil, true, false, false},
		"never there":                {present, nil, false, false, false},
		"back after its removal":     {absent, nil, false, true, false},
		"refused and absent":         {present, refused, false, false, true},
		"refused and made":           {present, refused, true, true, true},
		"refused, and made by start": {present, refused, false, true, false},
	} {
		l := ledger{promises: map[string]promise{}}
		if err := l.note("record", test.wanted, test.answer); !errors.Is(err, test.answer) {
			t.Errorf("%s: the answer became %v", name, err)
		}
		l.settle(map[string]bool{"record": test.before})
		if err := l.check(map[string]bool{"record": test.after}); (err == nil) != test.allowed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
