package securitytest

import (
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func waitSays(t *testing.T, node *agenttest.Node, line, words string) {
	t.Helper()
	agenttest.Eventually(t, line+" says "+words, func() bool {
		return strings.Contains(send(t.Context(), node, management, line, "").body, words)
	})
}

func TestRefusedHeartbeatsAreNamedEverywhere(t *testing.T) {
	t.Parallel()
	server, node := startPair(t, agenttest.Options{})
	// The token that it is registered with stays good, so the servers refuse nothing.
	must(t, node.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{
		Name: "web", Check: &api.CheckRegistration{TTL: api.Duration(time.Hour), Status: api.StatusPassing},
	}))
	const beat = "PUT /v1/agent/check/pass/service:web"
	expect(t, 403, node, wrongToken, beat, "")
	if strings.Contains(send(t.Context(), node, management, "GET /v1/agent/sync", "").body, "refused") {
		t.Error("a stranger's heartbeat casts doubt on a healthy check")
	}

	expect(t, 200, node, management, "PUT /v1/agent/check/fail/service:web", "")
	for range 3 {
		expect(t, 403, node, wrongToken, beat, "")
	}
	const told = "its heartbeats are refused: ACL not found"
	waitSays(t, server, "GET /v1/health/why/web", told)
	expect(t, 200, node, management, "GET /v1/agent/sync", "").says(t, `"State":"refused"`, told)
	expect(t, 200, node, management, "GET /v1/agent/metrics?format=prometheus", "").says(t, "muster_sync_refused_items 1")
	if lines := strings.Count(node.Log(), "heartbeats are refused"); lines != 1 {
		t.Errorf("it was logged %d times", lines)
	}

	expect(t, 200, node, management, beat, "")
	waitPassing(t, server, "web", 1)
	expect(t, 200, node, management, "GET /v1/agent/metrics?format=prometheus", "").says(t, "muster_sync_refused_items 0")
}

func TestServedItemWhoseTokenHasDiedIsWarnedOf(t *testing.T) {
	t.Parallel()
	server, node := startPair(t, agenttest.Options{})
	token := grant(t, node, onWeb("write"))
	register(t, node, token.SecretID, "web")
	register(t, node, management, "other")
	waitPassing(t, server, "web", 1)

	must(t, server.Client.ACL().DeleteToken(t.Context(), token.AccessorID))
	waitSays(t, server, "GET /v1/health/why/web", "its token no longer works")
	expect(t, 200, server, management, "GET /v1/health/why/web", "").says(t, `"Served":true`, token.AccessorID)
	waitSays(t, node, "GET /v1/agent/metrics?format=prometheus", "muster_sync_refused_items 1")
	waitLogged(t, node, "its token no longer works")

	register(t, node, management, "web")
	waitSays(t, node, "GET /v1/agent/metrics?format=prometheus", "muster_sync_refused_items 0")
}
