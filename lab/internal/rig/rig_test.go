//go:build linux

package rig_test

import (
	"testing"

	"github.com/muster-registry/muster/lab/internal/rig"
)

func TestAnotherServerLeadsWhenTheLeaderIsKilled(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	binary, err := rig.Build(t.Context(), t.TempDir())
	must(err)
	cluster, err := rig.New(t.TempDir(), rig.Options{Binary: binary, Servers: 3, Agents: 1, ManagementToken: "11111111-1111-4111-8111-111111111111"})
	must(err)
	t.Cleanup(func() { must(cluster.Close()) })
	must(cluster.Start(t.Context()))

	first, err := cluster.Leader(t.Context())
	must(err)
	if usage, err := first.Usage(); err != nil || usage.ResidentMiB < 1 || usage.Files < 3 {
		t.Errorf("usage of the leader: %+v, %v", usage, err)
	}
	must(first.Kill())
	if first.Running() || first.Exit() == nil {
		t.Errorf("after Kill: running %v, exit %v", first.Running(), first.Exit())
	}
	if second, err := cluster.Leader(t.Context()); err != nil || second == first {
		t.Errorf("the next leader: %v, %v", second, err)
	}
}
