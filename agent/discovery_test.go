package agent_test

import (
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func TestServiceIsFoundThroughEveryNodeInEveryMode(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 2})
	here := c.Clients[0]
	everywhere := func(query func(api.Query) api.Query, want ...string) {
		t.Helper()
		for _, node := range c.Nodes() {
			for _, mode := range modes {
				waitFor(t, node, "web", query(mode), want...)
			}
		}
	}
	all := func(q api.Query) api.Query { return q }

	must(t, here.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{
		Name: "web", ID: "web-1", Check: &api.CheckRegistration{TTL: api.Duration(time.Hour)},
	}))
	everywhere(all, "web-1")
	everywhere(passing)
	must(t, here.Client.Agent().Pass(t.Context(), "service:web-1", ""))
	everywhere(passing, "web-1")
	must(t, here.Client.Agent().DeregisterService(t.Context(), "web-1"))
	everywhere(all)
}
