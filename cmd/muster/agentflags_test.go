package main

import (
	"context"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/agent/config"
)

func parseAgentFlags(t *testing.T, args ...string) (flags config.Flags, err error) {
	t.Helper()
	cmd := &cli.Command{Name: "agent", Flags: agentFlags(), Action: func(_ context.Context, cmd *cli.Command) (err error) {
		flags, err = readAgentFlags(cmd)
		return err
	}}
	applyConventions(cmd)
	err = cmd.Run(t.Context(), append([]string{"agent"}, args...))
	return flags, err
}

func TestAgentFlags(t *testing.T) {
	got, err := parseAgentFlags(t, "-config-dir", "b", "-dev", "-config-file=c.hcl", "--config-dir", "a", "-server=false", "-ui",
		"-node", "n1", "-http-port", "-1", "-retry-max=0", "-hcl", `retry_join = ["a", "b"]`, "-node-meta", "k:a,b")
	if err != nil {
		t.Fatal(err)
	}
	want := config.Flags{
		ConfigPaths: []string{"b", "c.hcl", "a"}, Dev: true, Server: new(false), UI: new(true), Node: new("n1"),
		HTTPPort: new(-1), RetryMax: new(0), HCL: []string{`retry_join = ["a", "b"]`}, NodeMeta: []string{"k:a,b"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAgentFlagsRefuseAStrayWord(t *testing.T) {
	if _, err := parseAgentFlags(t, "-server", "false"); err == nil || !strings.Contains(err.Error(), "-server=false") {
		t.Errorf("got %v", err)
	}
}
