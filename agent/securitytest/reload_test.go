package securitytest

import (
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

// reload changes a node's configuration, and returns the keys that need a restart.
func reload(t *testing.T, node *agenttest.Node, change func(*config.Config)) []string {
	t.Helper()
	change(node.Config)
	report, err := node.Agent.ReloadAndReport(t.Context())
	must(t, err)
	return report.RestartRequired
}

// openStream returns once the agent has begun to answer. The function gives all that it sent, when it has ended.
func openStream(t *testing.T, node *agenttest.Node) (rest func() reply) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, node.URL+"/v1/health/stream", nil)
	must(t, err)
	response, err := (&http.Client{Timeout: 30 * time.Second}).Do(request)
	must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return func() reply {
		text, err := io.ReadAll(response.Body)
		must(t, err)
		return reply{status: response.StatusCode, body: string(text)}
	}
}

func TestAReloadTightensAndLoosensTheAPI(t *testing.T) {
	t.Parallel()
	const origin = "https://ops.example"
	open := func(c *config.Config) {
		c.EnableDebug, c.DisableUI = true, false
		c.HTTP.BlockEndpoints, c.HTTP.AllowWriteFrom, c.HTTP.AllowedHosts = nil, nil, []string{"muster.example"}
		c.HTTP.ResponseHeaders = map[string]string{"Access-Control-Allow-Origin": origin}
	}
	node := agenttest.Start(t, agenttest.Options{Configure: open}).Servers[0]
	const write = "PUT /v1/agent/maintenance?enable=false"
	for _, c := range []struct {
		tighten func(*config.Config)
		status  int
		line    string
		headers []string
	}{
		{func(c *config.Config) { c.HTTP.BlockEndpoints = []string{"/v1/agent/self"} }, 403, "GET /v1/agent/self", nil},
		{func(c *config.Config) { c.HTTP.AllowWriteFrom = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")} }, 403, write, nil},
		{func(c *config.Config) { c.HTTP.ResponseHeaders = nil }, 403, write, []string{"Origin", origin}},
		{func(c *config.Config) { c.HTTP.AllowedHosts = nil }, 403, "GET /v1/agent/self", []string{"Host", "muster.example", "Accept-Language", "en"}},
		{func(c *config.Config) { c.EnableDebug = false }, 404, "GET /debug/pprof/", nil},
		{func(c *config.Config) { c.DisableUI = true }, 404, "GET /ui/", nil},
	} {
		expect(t, 200, node, "", c.line, "", c.headers...)
		reload(t, node, c.tighten)
		expect(t, c.status, node, "", c.line, "", c.headers...)
		reload(t, node, open)
		expect(t, 200, node, "", c.line, "", c.headers...)
	}

	rest := openStream(t, node)
	reload(t, node, func(c *config.Config) { c.HTTP.BlockEndpoints = []string{"/v1/health"} })
	rest().says(t, "403", "block_endpoints")
}

func TestAReloadTurnsACLsOnButNotOff(t *testing.T) {
	t.Parallel()
	cluster := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, client := cluster.Servers[0], cluster.Clients[0]
	const self, write = "GET /v1/agent/self", "PUT /v1/catalog/register"
	const outside = `{"Node":"outside","Address":"192.0.2.1"}`
	rest := openStream(t, client)
	for _, node := range []*agenttest.Node{client, server} {
		reload(t, node, func(c *config.Config) {
			c.ACL.Enabled, c.ACL.TokenTTL = true, 0
			c.ACL.Tokens = config.Tokens{InitialManagement: management, Agent: management}
		})
	}
	rest().says(t, "503", "ACLs were turned on")
	waitStatus(t, 200, client, management, "GET /v1/acl/token/self")
	waitStatus(t, 200, server, "", self)
	expect(t, 200, client, "", write, outside)

	reload(t, server, func(c *config.Config) { c.ACL.DefaultAllow = false })
	expect(t, 403, server, "", self, "")
	expect(t, 403, client, "", write, outside)
	waitStatus(t, 403, client, "", self)

	if keys := reload(t, server, func(c *config.Config) { c.ACL = config.Default().ACL }); !slices.Contains(keys, "acl.enabled") {
		t.Errorf("a restart is asked for %v, want acl.enabled too", keys)
	}
	expect(t, 403, server, "", self, "")
	expect(t, 200, server, management, self, "")

	server.Stop()
	expect(t, 200, client, wrongToken, self, "")
	reload(t, client, func(c *config.Config) { c.ACL.DownPolicy = config.DownDeny })
	expect(t, 403, client, wrongToken, self, "")
}

func TestAReloadStopsAndStartsScripts(t *testing.T) {
	t.Parallel()
	script := func(name string) api.CheckRegistration {
		return api.CheckRegistration{Name: name, Args: []string{"true"}, Interval: api.Duration(time.Second)}
	}
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	wait := func(id, status, output string) {
		t.Helper()
		agenttest.Eventually(t, id+" is "+status, func() bool {
			checks, err := node.Client.Agent().Checks(t.Context(), api.Query{})
			return err == nil && checks[id].Status == status && strings.Contains(checks[id].Output, output)
		})
	}
	reload(t, node, func(c *config.Config) {
		c.EnableScriptChecks, c.EnableLocalScriptChecks = true, true
		c.Checks = []config.Check{{Registration: script("file")}}
	})
	must(t, node.Client.Agent().RegisterCheck(t.Context(), script("api")))
	wait("api", api.StatusPassing, "")

	reload(t, node, func(c *config.Config) { c.EnableScriptChecks = false })
	expect(t, 400, node, "", "PUT /v1/agent/check/register", `{"Name":"s","Args":["true"],"Interval":"1h"}`).says(t, "enable_script_checks")
	wait("api", api.StatusCritical, "enable_script_checks")
	wait("file", api.StatusPassing, "")

	node.Config.EnableLocalScriptChecks = false
	if err := node.Agent.Reload(t.Context()); err == nil {
		t.Error("a reload took a script from a file that turns scripts off")
	}
	reload(t, node, func(c *config.Config) { c.EnableScriptChecks, c.EnableLocalScriptChecks = true, true })
	wait("api", api.StatusPassing, "")
}

func TestAReloadNamesKeysThatNeedARestartButNotTheirValues(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	if got := expect(t, 200, node, "", "PUT /v1/agent/reload", ""); got.body != "" {
		t.Errorf("a reload with nothing to name answered %q", got.body)
	}

	const key, peer = "sixteen byte key", "192.0.2.99"
	node.Config.Gossip.Key, node.Config.RetryJoin = []byte(key), []string{peer}
	for range 2 {
		report, err := node.Client.Agent().ReloadAndReport(t.Context())
		if err != nil || !slices.Equal(report.RestartRequired, []string{"encrypt", "retry_join"}) {
			t.Errorf("got %v, %v", report, err)
		}
	}
	if log := node.Log(); !strings.Contains(log, "keys=encrypt,retry_join") || strings.Contains(log, key) || strings.Contains(log, peer) {
		t.Error("the log must name the keys, and not their values")
	}
}
