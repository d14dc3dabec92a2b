package agent_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

const probeInterval = api.Duration(time.Second)

// syncOutputSoon is for checks that can reach a status with one output and then change only that.
func syncOutputSoon(c *config.Config) { c.CheckUpdateInterval = 50 * time.Millisecond }

// waitForCheck waits until asked reads in the catalog that a check has a status, and an output with some words.
func waitForCheck(t *testing.T, asked *agenttest.Node, id, status, words string) {
	t.Helper()
	agenttest.Eventually(t, id+" is "+status+" with the output: "+words, func() bool {
		checks, _, err := asked.Client.Health().State(t.Context(), status, api.Query{})
		return err == nil && slices.ContainsFunc(checks, func(check api.HealthCheck) bool {
			return check.CheckID == id && strings.Contains(check.Output, words)
		})
	})
}

func TestHTTPAndTCPChecksReachTheCatalog(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: syncOutputSoon})
	here, there := c.Clients[0], c.Servers[0]
	var code atomic.Int32
	code.Store(http.StatusOK)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(code.Load())) }))
	defer web.Close()
	port, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)

	must(t, here.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{Name: "web", Checks: []api.CheckRegistration{
		{CheckID: "http", HTTP: web.URL, Interval: probeInterval},
		{CheckID: "tcp", TCP: port.Addr().String(), Interval: probeInterval},
	}}))
	waitFor(t, there, "web", passing(api.Query{}), "web")
	code.Store(http.StatusTooManyRequests)
	waitForCheck(t, there, "http", api.StatusWarning, "429")
	waitFor(t, there, "web", passing(api.Query{}))

	// The probes resume after a restart.
	here.Stop()
	code.Store(http.StatusInternalServerError)
	must(t, port.Close())
	here.Start()
	waitForCheck(t, there, "http", api.StatusCritical, "500")
	waitForCheck(t, there, "tcp", api.StatusCritical, "refused")
}

func TestScriptChecksRunOnlyWhereEnabled(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("needs a POSIX shell")
	}
	node, dir := agenttest.Start(t, agenttest.Options{Configure: syncOutputSoon}).Servers[0], t.TempDir()
	script := func(name string) api.CheckRegistration {
		return api.CheckRegistration{Name: name, Interval: probeInterval, Args: []string{"sh", "-c", `touch "$0"; echo it ran`, filepath.Join(dir, name)}}
	}
	refusedOverHTTP := func() {
		t.Helper()
		agent, check := node.Client.Agent(), script("refused")
		for _, err := range []error{
			agent.RegisterCheck(t.Context(), check), agent.RegisterService(t.Context(), api.ServiceRegistration{Name: "web", Check: &check}),
		} {
			if api.StatusCode(err) != http.StatusBadRequest || !strings.Contains(err.Error(), "enable_script_checks") {
				t.Errorf("got %v, want a 400 that names the setting", err)
			}
		}
	}

	refusedOverHTTP()
	node.Stop()
	node.Config.Checks = []config.Check{{Registration: script("from-file")}}
	if err := node.TryStart(); err == nil || !strings.Contains(err.Error(), "enable_local_script_checks") {
		t.Fatalf("a start with a script in a file gave %v", err)
	}

	node.Config.EnableLocalScriptChecks = true
	node.Start()
	refusedOverHTTP()
	waitForCheck(t, node, "from-file", api.StatusPassing, "it ran")

	node.Stop()
	node.Config.EnableScriptChecks = true
	node.Start()
	must(t, node.Client.Agent().RegisterCheck(t.Context(), script("from-api")))
	waitForCheck(t, node, "from-api", api.StatusPassing, "it ran")

	// A stored script loses its permission with the setting.
	node.Stop()
	node.Config.EnableScriptChecks = false
	node.Start()
	waitForCheck(t, node, "from-api", api.StatusCritical, "no longer enabled")
	if _, err := os.Stat(filepath.Join(dir, "refused")); !os.IsNotExist(err) {
		t.Errorf("a refused script ran: %v", err)
	}
}

func TestAliasFollowsAService(t *testing.T) {
	t.Parallel()
	for name, aliasNode := range map[string]string{"on its own node": "", "on another node": "client-1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: syncOutputSoon})
			host, server, follower := c.Clients[0], c.Servers[0], c.Servers[0]
			if aliasNode == "" {
				follower = host
			}
			must(t, follower.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{
				Name: "proxy", Check: &api.CheckRegistration{CheckID: "alias", AliasNode: aliasNode, AliasService: "web-1", Status: api.StatusPassing},
			}))
			waitForCheck(t, server, "alias", api.StatusCritical, "not registered")

			register(t, host, "web", "web-1", time.Hour)
			waitForCheck(t, server, "alias", api.StatusPassing, "")
			must(t, host.Client.Agent().Warn(t.Context(), "service:web-1", ""))
			waitForCheck(t, server, "alias", api.StatusWarning, "service:web-1")
			register(t, host, "web", "web-1", 200*time.Millisecond)
			waitForCheck(t, server, "alias", api.StatusCritical, "service:web-1")

			register(t, host, "web", "web-1", time.Hour)
			must(t, host.Client.Agent().Pass(t.Context(), "service:web-1", ""))
			waitForCheck(t, server, "alias", api.StatusPassing, "")
			must(t, host.Client.Agent().DeregisterService(t.Context(), "web-1"))
			waitForCheck(t, server, "alias", api.StatusCritical, "not registered")
		})
	}
}

func TestAliasFollowsANode(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: syncOutputSoon})
	host, server := c.Clients[0], c.Servers[0]
	for id, node := range map[string]string{"alias": host.Config.NodeName, "lost": "no-such-node"} {
		must(t, server.Client.Agent().RegisterCheck(t.Context(), api.CheckRegistration{Name: id, AliasNode: node}))
	}
	waitForCheck(t, server, "alias", api.StatusPassing, "")
	host.Stop()
	waitForCheck(t, server, "alias", api.StatusCritical, api.SerfCheckID)
	waitForCheck(t, server, "lost", api.StatusCritical, "not in the catalog")
}
