package main

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/muster-registry/muster/agent/config"
)

func TestTheImageSuppliesWhatConsulsDoes(t *testing.T) {
	root := t.TempDir()
	write := func(path, content string) {
		succeed(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		succeed(t, os.WriteFile(filepath.Join(root, path), []byte(content), 0o600))
	}
	load := func(flags config.Flags) *config.Config {
		succeed(t, addImageDefaults(&flags))
		c, _, err := config.Load(flags)
		succeed(t, err)
		return c
	}
	loopback, err := net.InterfaceByIndex(1)
	succeed(t, err)
	t.Setenv(imageVariable, root)
	t.Setenv("CONSUL_BIND_INTERFACE", loopback.Name)
	t.Setenv("CONSUL_LOCAL_CONFIG", `{"datacenter": "east", "node_name": "preset"}`)
	write("proc/self/mounts", "overlay / overlay rw 0 0\n")
	write("consul/config/web.json", `{"service": {"name": "web"}}`)

	c := load(config.Flags{Node: new("flag"), ConfigPaths: []string{filepath.Join(root, "consul/config")}})
	if c.DataDir != filepath.Join(root, "var/lib/muster") || c.Datacenter != "east" || c.NodeName != "flag" || !c.BindAddr.IsLoopback() || len(c.Services) != 1 {
		t.Errorf("got %+v", c)
	}
	write("proc/self/mounts", "/dev/sda /consul/data ext4 rw 0 0\n")
	if got := load(config.Flags{}).DataDir; got != filepath.Join(root, "consul/data") {
		t.Errorf("with Consul's volume, the data goes to %s", got)
	}
	if got := load(config.Flags{DataDir: new("/own")}).DataDir; got != "/own" {
		t.Errorf("with a flag, the data goes to %s", got)
	}
	if got := withoutProgramName([]string{"/usr/local/bin/muster", "consul", "agent"}); !slices.Equal(got[1:], []string{"agent"}) {
		t.Errorf("the arguments are %q", got)
	}
}
