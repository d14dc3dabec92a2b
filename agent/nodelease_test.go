package agent_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

// listen returns a TCP check of a port that takes connections until die is called.
func listen(t *testing.T) (check *api.CheckRegistration, die func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	die = func() {
		if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
			must(t, err)
		}
	}
	t.Cleanup(die)
	return &api.CheckRegistration{TCP: listener.Addr().String(), Interval: api.Duration(time.Second), Timeout: api.Duration(time.Second)}, die
}

func nodeTTL(ttl time.Duration) func(*config.Config) {
	return func(c *config.Config) { c.NodeTTL = ttl }
}

// loseQuorum stops all servers but the first, once that has every entry.
func loseQuorum(t *testing.T, c *agenttest.Cluster) {
	t.Helper()
	entries := raftEntries(t, c.Leader())
	agenttest.Eventually(t, "the first server has every entry", func() bool { return raftFigure(t, c.Servers[0], "applied_index") >= entries })
	for _, server := range c.Servers[1:] {
		server.Stop()
	}
}

// waitForReason is about an instance of the service "web".
func waitForReason(t *testing.T, node *agenttest.Node, id, kind string) {
	t.Helper()
	agenttest.Eventually(t, "why gives the reason "+kind+" for "+id, func() bool {
		explanation, err := node.Client.Health().Why(t.Context(), "web", api.Query{})
		return err == nil && slices.ContainsFunc(explanation.Instances, func(i api.ExplainedInstance) bool {
			return i.ID == id && !i.Served && slices.ContainsFunc(i.Reasons, func(r api.Reason) bool { return r.Kind == kind })
		})
	})
}

func TestNodeThatNoServerHearsFailsOnTime(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 2, Configure: nodeTTL(ttl)})
	owner, reader := c.Clients[0], c.Clients[1]
	check, _ := listen(t)
	must(t, owner.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{Name: "web", ID: "probed", Check: check}))
	register(t, owner, "web", "unchecked", 0)
	waitFor(t, reader, "web", passing(api.Query{Cached: true}), "probed", "unchecked")
	woken := watchUntil(t, reader, "web", func(ids []string) bool { return len(ids) == 0 })

	c.Isolate(owner) // gossip still passes
	neverPassingAfter(t, time.Now().Add(ttl), "web", append(slices.Clone(c.Servers), reader)...)
	woken()
	waitForReason(t, reader, "probed", api.ReasonNodeUnreachable)
	c.Heal()
	waitFor(t, reader, "web", passing(api.Query{Stale: true}), "probed", "unchecked")

	watcher := reader.Client.Health().Watch(t.Context(), "web", api.Query{})
	defer watcher.Close()
	loseQuorum(t, c)
	owner.Stop()
	time.Sleep(ttl + slack)
	agenttest.Eventually(t, "a stale read is answered", func() bool {
		ids, err := instances(t, reader, "web", passing(api.Query{Stale: true}))
		if len(ids) > 0 {
			t.Fatalf("without quorum, %v passed past the node_ttl", ids)
		}
		return err == nil
	})
	waitForReason(t, reader, "unchecked", api.ReasonNodeFailed)
	agenttest.Eventually(t, "the Watcher has no instance", func() bool {
		_, err := watcher.Pick(t.Context())
		return errors.Is(err, api.ErrNoInstance)
	})
	for event, err := range reader.Client.Health().Stream(t.Context(), []string{"web"}, api.Query{}) {
		if must(t, err); len(event.Instances) != 2 {
			t.Fatalf("the stream began with %+v", event)
		}
		for _, instance := range event.Instances {
			if slices.ContainsFunc(instance.Checks, func(c api.HealthCheck) bool { return c.Status != api.StatusCritical }) {
				t.Errorf("the stream has %+v", instance)
			}
		}
		break
	}
}

func TestBadNewsNeedsNoQuorumAndOutlastsTheAgentsRestart(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 2, Configure: nodeTTL(time.Minute)})
	owner, reader := c.Clients[0], c.Clients[1]
	ctx, stale := t.Context(), api.Query{Stale: true}
	check, die := listen(t)
	must(t, owner.Client.Agent().RegisterService(ctx, api.ServiceRegistration{Name: "web", ID: "dying", Check: check}))
	must(t, owner.Client.Agent().RegisterService(ctx, api.ServiceRegistration{Name: "web", ID: "leaving", Tags: []string{"old"}}))
	for _, id := range []string{"fine", "moving", "newly-checked", "resting"} {
		register(t, owner, "web", id, 0)
	}
	register(t, owner, "job", "job", 0)
	waitFor(t, reader, "web", passing(stale), "dying", "fine", "leaving", "moving", "newly-checked", "resting")
	waitFor(t, reader, "job", stale, "job")
	loseQuorum(t, c)

	die()
	agent := owner.Client.Agent()
	must(t, errors.Join(
		agent.DeregisterService(ctx, "leaving"), agent.DeregisterService(ctx, "job"), agent.SetServiceMaintenance(ctx, "resting", true, "disk"),
		agent.RegisterService(ctx, api.ServiceRegistration{Name: "web", ID: "moving", Port: 81}),
		agent.RegisterCheck(ctx, api.CheckRegistration{ID: "new", Name: "new", ServiceID: "newly-checked", TTL: api.Duration(time.Hour)}),
	))
	waitFor(t, reader, "web", passing(stale), "fine")
	owner.Stop()
	owner.Start()
	agenttest.Eventually(t, "the agent has a link again", func() bool { return owner.Agent.Self().Stats["consul"]["known_servers"] == "1" })
	for _, node := range []*agenttest.Node{owner, reader, c.Servers[0]} {
		waitFor(t, node, "web", passing(stale), "fine")
		waitFor(t, node, "web", stale, "dying", "fine", "newly-checked", "resting")
	}

	listed, _, err := reader.Client.Catalog().Service(ctx, "web", stale)
	if must(t, err); len(listed) != 4 {
		t.Errorf("the catalog lists %v", listed)
	}
	names, _, err := reader.Client.Catalog().Services(ctx, stale)
	if must(t, err); !slices.Equal(slices.Sorted(maps.Keys(names)), []string{"consul", "web"}) || len(names["web"]) > 0 {
		t.Errorf("the names are %v", names)
	}
	failing, _, err := reader.Client.Health().State(ctx, api.StatusCritical, stale)
	failing = slices.DeleteFunc(failing, func(c api.HealthCheck) bool { return c.Node != owner.Config.NodeName })
	if must(t, err); len(failing) != 3 {
		t.Errorf("the critical checks are %v", failing)
	}
	waitForReason(t, reader, "moving", api.ReasonWithdrawn)
	waitForReason(t, reader, "resting", api.ReasonMaintenance)

	must(t, owner.Client.Agent().SetNodeMaintenance(ctx, true, ""))
	waitFor(t, reader, "web", passing(stale))
	must(t, owner.Client.Agent().SetNodeMaintenance(ctx, false, ""))
	c.Servers[1].Start()
	waitFor(t, reader, "web", passing(stale), "fine", "moving")
}

func TestRefusedMoveTakesTheOldPortOut(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{ACL: true})
	server, owner := c.Servers[0], c.Add(false)
	token := newToken(t, server, "web", `service "web" { policy = "write" }`)
	owner.Config.Services = []config.Service{{Registration: definition("web", "web", 0), Token: token.SecretID}}
	owner.Start()
	waitFor(t, server, "web", passing(api.Query{}), "web")

	must(t, server.Client.ACL().DeleteToken(t.Context(), token.AccessorID))
	owner.Config.Services = slices.Clone(owner.Config.Services)
	owner.Config.Services[0].Registration.Port++
	must(t, owner.Client.Agent().Reload(t.Context()))
	waitFor(t, server, "web", api.Query{Consistent: true})
	waitForReason(t, server, "web", api.ReasonSyncRefused)
}

func TestOldCatalogRevivesNothing(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 2, Configure: nodeTTL(time.Minute)})
	server, living, dead := c.Servers[0], c.Clients[0], c.Clients[1]
	register(t, living, "web", "deregistered", 0)
	register(t, dead, "job", "job", 0)
	waitFor(t, server, "web", passing(api.Query{}), "deregistered")
	waitFor(t, server, "job", passing(api.Query{}), "job")
	backup, err := server.Client.Operator().SaveSnapshot(t.Context(), api.Query{})
	must(t, err)

	// The living agent cannot repair what the backup brings back, so only its lease can keep that out.
	must(t, living.Client.Agent().DeregisterService(t.Context(), "deregistered"))
	waitFor(t, server, "web", api.Query{})
	c.Isolate(living)
	must(t, server.Client.Operator().RestoreSnapshot(t.Context(), bytes.NewReader(backup)))
	neverPassingAfter(t, time.Now().Add(-slack), "web", server)

	dead.Stop()
	server.Stop()
	server.Start()
	neverPassingAfter(t, time.Now().Add(-slack), "job", server)
}

func TestProbedServiceStaysServedThroughItsAgentsRestart(t *testing.T) {
	// Not parallel: the probe must answer within the second that the agent waits for it.
	c := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: nodeTTL(time.Minute)})
	server, owner := c.Servers[0], c.Clients[0]
	check, _ := listen(t)
	check.SuccessBeforePassing = 2
	must(t, owner.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{Name: "web", Check: check}))
	waitFor(t, server, "web", passing(api.Query{}), "web")

	var answers atomic.Int64
	stop := meanwhile(t, 5*time.Millisecond, func(context.Context) {
		if ids, err := instances(t, server, "web", passing(api.Query{})); err != nil || len(ids) == 0 {
			t.Errorf("answer %d is %v, %v", answers.Load(), ids, err)
		}
		answers.Add(1)
	})
	owner.Stop()
	time.Sleep(2 * time.Second) // its result is then overdue
	owner.Start()
	agenttest.Eventually(t, "it is synced", func() bool { return syncItems(t, owner)["service:web"].State == api.SyncSynced })
	stop()
	history, err := server.Client.Health().ServiceHistory(t.Context(), "web", api.Query{})
	if must(t, err); len(history) != 2 || len(history[1].Transitions) != 2 {
		t.Errorf("the history is %+v, want the check's first success as its only change", history)
	}
}

func TestAgentsOwnHealthRouteKnowsOfDrains(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, owner := c.Servers[0], c.Clients[0]
	register(t, owner, "web", "web-1", 0)
	waitFor(t, server, "web", api.Query{}, "web-1")
	waitForStatus := func(want int) {
		t.Helper()
		for _, route := range []string{"name/web", "id/web-1"} {
			agenttest.Eventually(t, route+" answers "+http.StatusText(want), func() bool {
				response, err := http.Get(owner.URL + "/v1/agent/health/service/" + route)
				must(t, err)
				defer response.Body.Close()
				return response.StatusCode == want
			})
		}
	}
	for _, drain := range []api.Drain{{Service: "web", ServiceID: "web-1"}, {Node: owner.Config.NodeName}} {
		_, err := server.Client.Catalog().Drain(t.Context(), drain)
		must(t, err)
		waitForStatus(http.StatusServiceUnavailable)
		_, err = server.Client.Catalog().Undrain(t.Context(), drain)
		must(t, err)
		waitForStatus(http.StatusOK)
	}
}
