//go:build unix

package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func TestRunKeepsACommandRegistered(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	term := terminal{t, node.URL}
	expectNoService := func(when string) {
		t.Helper()
		if services, err := node.Client.Agent().Services(t.Context(), api.Query{}); err != nil || len(services) != 0 {
			t.Errorf("%s the agent has %v, %v", when, services, err)
		}
	}

	term.prints("-name\n", "run -name web -- sh -c", `echo "$0"`, "-name")
	term.fails(7, "", "run -name web -- sh -c", "exit 7")
	term.fails(128+9, "", "run -name web -- sh -c", "kill -9 $$")
	term.fails(127, "no such file", "run -name web --", filepath.Join(t.TempDir(), "absent"))
	term.fails(126, "permission denied", "run -name web --", writeTempFile(t, "text", ""))
	term.fails(1, "reserved", "run -name web -meta consul-x=1 -- echo started")
	term.fails(1, "command to run", "run -name web")
	term.fails(1, "-check-http", "run -name web -check-http= -- echo started")
	expectNoService("after commands that ended")

	var status atomic.Int32
	status.Store(http.StatusInternalServerError)
	probed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer probed.Close()
	// The child ends when its input does, so it cannot outlive the test.
	const script = `trap 'echo reload >>"$0"; heard=1' HUP; trap 'echo stop >>"$0"; heard=1' TERM; echo ready >"$0"
		while heard=; read line || [ "$heard" ]; do :; done; exit 5`
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	journal := filepath.Join(t.TempDir(), "journal")
	process := exec.CommandContext(t.Context(), self, term.words("run -name web -port 8080 -ttl 3s -check-http "+probed.URL+" -- sh -c", script, journal)...)
	process.Env = append(os.Environ(), asMuster+"=1", "GORACE=atexit_sleep_ms=0")
	input, err := process.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = process.Wait() }) // closes the input
	send := func(signal os.Signal) {
		t.Helper()
		if err := process.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
	}

	agenttest.Eventually(t, "a heartbeat carries the probe's failure", func() bool {
		checks, err := node.Client.Agent().Checks(t.Context(), api.Query{})
		check := checks["service:web-8080"]
		return err == nil && check.Status == api.StatusCritical && strings.Contains(check.Output, "500 Internal")
	})
	status.Store(http.StatusOK)
	awaitFile(t, journal, "ready")
	send(syscall.SIGHUP)
	awaitFile(t, journal, "reload")
	term.await(`web-8080 .*:8080 +passing`, "health", "web")

	send(syscall.SIGTERM)
	awaitFile(t, journal, "stop")
	expectNoService("when the child hears SIGTERM")
	if err := input.Close(); err != nil {
		t.Fatal(err)
	}
	if err := process.Wait(); process.ProcessState.ExitCode() != 5 {
		t.Errorf("ended with %v, want the child's code", err)
	}
}
