package securitytest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

func setZeroRates(t *testing.T, servers []*agenttest.Node, mode config.LimitMode) {
	t.Helper()
	for _, server := range servers {
		reload(t, server, func(c *config.Config) {
			c.Limits.Requests = config.RequestLimits{Mode: mode, ReadRate: 0, WriteRate: 0}
		})
	}
}

func external(status string) string {
	return fmt.Sprintf(`{"Node":"outside","Address":"192.0.2.1","Service":{"Service":"db"},"Check":{"Name":"up","Status":%q}}`, status)
}

const (
	writeExternal = "PUT /v1/catalog/register"
	scrape        = "GET /v1/agent/metrics?format=prometheus"
)

func TestAServersRatesHoldThroughEveryAgent(t *testing.T) {
	t.Parallel()
	server, client := startPair(t, agenttest.Options{})
	servers := []*agenttest.Node{server}
	limited := []struct{ line, body, key string }{
		{"GET /v1/health/service/web", "", "read_rate"},
		{"GET /v1/catalog/nodes?consistent", "", "read_rate"},
		{"GET /v1/catalog/service/unseen?stale", "", "read_rate"},
		{"GET /v1/health/why/consul", "", "read_rate"},
		{"GET /v1/catalog/drains", "", "read_rate"},
		{"GET /v1/acl/tokens", "", "read_rate"},
		{writeExternal, external("passing"), "write_rate"},
		{"PUT /v1/acl/token", "{}", "write_rate"},
	}
	setZeroRates(t, servers, config.LimitsEnforcing)
	for _, node := range []*agenttest.Node{server, client} {
		for _, c := range limited {
			got := expect(t, 429, node, management, c.line, c.body)
			got.says(t, c.key)
			if got.header.Get("Retry-After") == "" {
				t.Errorf("%s: no Retry-After", c.line)
			}
		}
	}
	for _, mode := range []config.LimitMode{config.LimitsPermissive, config.LimitsDisabled} {
		setZeroRates(t, servers, mode)
		for _, c := range limited {
			expect(t, 200, client, management, c.line, c.body)
		}
	}
	expect(t, 200, server, management, scrape, "").says(t,
		`muster_rate_limit_exceeded_total{action="refused",limit="read"} 12`, `muster_rate_limit_exceeded_total{action="refused",limit="write"} 4`,
		`muster_rate_limit_exceeded_total{action="allowed",limit="write"} 2`)
}

func TestRatesHoldBackNoHeartbeatBadNewsOrWatch(t *testing.T) {
	t.Parallel()
	server, client := startPair(t, agenttest.Options{})
	ctx := t.Context()
	expect(t, 200, client, management, writeExternal, external("passing"))
	token := grant(t, client, onWeb("write")+seeNodes)
	setZeroRates(t, []*agenttest.Node{server}, config.LimitsEnforcing)

	// Readers of the watch's own view are being refused throughout.
	var readers sync.WaitGroup
	defer readers.Wait()
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	for range 2 {
		readers.Go(func() {
			for reading.Err() == nil {
				send(reading, server, management, "GET /v1/health/service/web", "")
			}
		})
	}
	index := uint64(1)
	watchUntil := func(count int) {
		t.Helper()
		agenttest.Eventually(t, fmt.Sprint("the watch lists ", count), func() bool {
			entries, meta, err := server.Client.Health().Service(ctx, "web", api.Query{Passing: true, Index: index, Wait: 100 * time.Millisecond})
			must(t, err)
			index = meta.Index
			return len(entries) == count
		})
	}
	register(t, client, token.SecretID, "web")
	watchUntil(1)
	must(t, server.Client.Agent().RegisterCheck(ctx, api.CheckRegistration{Name: "alias", AliasNode: client.Config.NodeName, AliasService: "web", Token: management}))
	agenttest.Eventually(t, "the alias passes", func() bool {
		checks, err := server.Client.Agent().Checks(ctx, api.Query{})
		must(t, err)
		if strings.Contains(checks["alias"].Output, "rate limit") {
			t.Fatalf("the alias was limited: %s", checks["alias"].Output)
		}
		return checks["alias"].Status == api.StatusPassing
	})
	for _, step := range []struct {
		line, body string
		passing    int
	}{
		{"PUT /v1/agent/check/fail/service:web", "", 0},
		{"PUT /v1/agent/check/pass/service:web", "", 1},
		{"PUT /v1/agent/service/maintenance/web?enable=true", "", 0},
		{"PUT /v1/agent/service/maintenance/web?enable=false", "", 1},
		{"PUT /v1/catalog/drain", `{"Service":"web","ServiceID":"web"}`, 0},
		{"PUT /v1/catalog/undrain", `{"Service":"web","ServiceID":"web"}`, 1},
		{"PUT /v1/agent/service/deregister/web", "", 0},
	} {
		expect(t, 200, client, management, step.line, step.body)
		watchUntil(step.passing)
	}
	expect(t, 429, server, management, "GET /v1/health/service/web", "")
	expect(t, 200, client, management, writeExternal, external("critical"))
	expect(t, 200, client, management, "PUT /v1/catalog/deregister", `{"Node":"outside"}`)
	expect(t, 200, client, management, "DELETE /v1/acl/token/"+token.AccessorID, "")
	expect(t, 200, client, management, "GET /v1/operator/raft/configuration", "")
}
