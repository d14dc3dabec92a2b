package compat

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/consul/api/watch"
	"github.com/hashicorp/go-hclog"

	"github.com/muster-registry/muster/agent/agenttest"
)

// follow runs a watch until the test ends. The function that it returns waits until the last result is described as want.
func follow[T any](t *testing.T, client *consul.Client, params map[string]any, describe func(T) string) func(want string) {
	t.Helper()
	plan, err := watch.Parse(params)
	must(t, err)
	var last atomic.Value
	plan.Handler = func(_ uint64, result any) { last.Store(describe(result.(T))) }
	ended := make(chan error, 1)
	go func() { ended <- plan.RunWithClientAndHclog(client, hclog.NewNullLogger()) }()
	t.Cleanup(func() {
		plan.Stop()
		must(t, <-ended)
	})
	return func(want string) {
		t.Helper()
		agenttest.Eventually(t, "the watch of "+plan.Type+" shows: "+want, func() bool { return last.Load() == want })
	}
}

func TestWatchesFollowRegistrationsAndFailures(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 2})
	host := c.Clients[0]
	here, there := clientOf(t, host, ""), clientOf(t, c.Clients[1], "")
	passing := follow(t, there, map[string]any{"type": "service", "service": "web", "passingonly": true}, idsOf)
	names := follow(t, there, map[string]any{"type": "services"}, func(services map[string][]string) string {
		return strings.Join(slices.Sorted(maps.Keys(services)), " ")
	})
	critical := follow(t, there, map[string]any{"type": "checks", "state": "critical"}, func(checks []*consul.HealthCheck) string {
		var ids []string
		for _, check := range checks {
			ids = append(ids, check.CheckID)
		}
		return strings.Join(ids, " ")
	})
	nodes := follow(t, there, map[string]any{"type": "nodes"}, func(nodes []*consul.Node) string {
		var names []string
		for _, node := range nodes {
			names = append(names, node.Node)
		}
		return strings.Join(names, " ")
	})
	passing("")
	names("consul")
	nodes("client-1 client-2 server-1")

	first := instance("web-1")
	must(t, here.Agent().ServiceRegister(first))
	must(t, here.Agent().ServiceRegister(instance("web-2")))
	passing("web-1 web-2")
	names("consul web")
	critical("")

	expire(t, here, first)
	passing("web-2")
	critical("service:web-1")

	host.Stop()
	passing("")
	must(t, there.Agent().ForceLeave(host.Config.NodeName))
	nodes("client-2 server-1")
	names("consul")
}

func TestWatchOfOneLocalServiceFollowsItsHash(t *testing.T) {
	t.Parallel()
	client := clientOf(t, agenttest.Start(t, agenttest.Options{}).Servers[0], "")
	web := instance("web-1")
	must(t, client.Agent().ServiceRegister(web))
	tags := follow(t, client, map[string]any{"type": "agent_service", "service_id": "web-1"}, func(service *consul.AgentService) string {
		return strings.Join(service.Tags, " ")
	})
	tags("")
	web.Tags = []string{"v2"}
	must(t, client.Agent().ServiceRegister(web))
	tags("v2")
}
