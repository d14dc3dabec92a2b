//go:build unix

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/consul/sdk/testutil"
)

func TestConsulsTestKitStartsMuster(t *testing.T) {
	dir := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(dir, "muster"), "../cmd/muster").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	must(t, os.Symlink("muster", filepath.Join(dir, "consul")))
	t.Setenv("PATH", dir)

	server, err := testutil.NewTestServerConfigT(t, nil)
	must(t, err)
	t.Cleanup(func() { must(t, server.Stop()) })
	server.WaitForLeader(t)
	server.WaitForSerfCheck(t)
	server.WaitForVoting(t)
	server.AddService(t, "web", testutil.HealthPassing, []string{"blue"})
	server.AddService(t, "db", testutil.HealthCritical, nil)

	client, err := consul.NewClient(&consul.Config{Address: server.HTTPAddr})
	must(t, err)
	for service, want := range map[string]string{"web": "web", "db": ""} {
		entries, _, err := client.Health().Service(service, "", true, nil)
		if got := idsOf(entries); err != nil || got != want {
			t.Errorf("%s has %q passing, %v", service, got, err)
		}
	}
}
