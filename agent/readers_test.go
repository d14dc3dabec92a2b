package agent_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func TestOnlyStaleIfErrorAnswersWithNoServer(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	node := c.Clients[0]
	register(t, node, "web", "web", 0)
	cached := api.Query{Cached: true, MaxAge: time.Hour}
	waitFor(t, node, "web", cached, "web")
	_, _, err := node.Client.Catalog().Nodes(t.Context(), cached)
	must(t, err)
	c.Servers[0].Stop()

	var meta api.QueryMeta
	agenttest.Eventually(t, "an old view is served with its age", func() bool {
		var entries []api.ServiceEntry
		entries, meta, err = node.Client.Health().Service(t.Context(), "web", api.Query{Cached: true, StaleIfError: time.Hour})
		return err == nil && len(entries) == 1 && meta.Age >= 2*time.Second
	})
	if meta.KnownLeader || meta.LastContact < meta.Age {
		t.Errorf("an old view claims a leader, or recent word from one: %+v", meta)
	}

	refusals := make(chan error, len(modes)+1)
	for _, mode := range modes {
		go func() {
			_, err := instances(t, node, "web", mode)
			refusals <- err
		}()
	}
	_, _, err = node.Client.Catalog().Nodes(t.Context(), cached)
	refusals <- err
	for range cap(refusals) {
		if err := <-refusals; api.StatusCode(err) != http.StatusServiceUnavailable || !strings.Contains(err.Error(), "can reach no server") {
			t.Errorf("a read gave %v, want a 503 that says why", err)
		}
	}
}

// answeredAs gives the status of a read of the service web, and the mode that it claims.
func answeredAs(t *testing.T, node *agenttest.Node, query string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, node.URL+"/v1/health/service/web?"+query, nil)
	must(t, err)
	reply, err := http.DefaultClient.Do(request)
	must(t, err)
	defer reply.Body.Close()
	return strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", reply.Header.Get("X-Consul-Effective-Consistency")))
}

func TestHeadersSayWhichModeAnswered(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3})
	node := c.Servers[0]
	expect := func(query, want string) {
		t.Helper()
		if got := answeredAs(t, node, query); got != want {
			t.Errorf("?%s was answered %q, want %q", query, got, want)
		}
	}
	expect("", "200 leader")
	expect("consistent", "200 consistent")
	expect("max_stale=1h", "200 stale")
	expect("max_stale=1ns", "200 leader")
	expect("max_stale=1ns&cached", "200 leader")
	expect("max_stale=soon", "400")

	c.Servers[1].Stop()
	c.Servers[2].Stop()
	agenttest.Eventually(t, "a default blocking query owns up to a stale answer", func() bool {
		_, meta, err := node.Client.Health().Service(t.Context(), "web", api.Query{MaxStale: time.Hour})
		return err == nil && !meta.KnownLeader && answeredAs(t, node, fmt.Sprintf("index=%d&wait=1ms", meta.Index)) == "200 stale"
	})
	expect("max_stale=1ns", "503")
}

func TestWatcherOwnsUpToLostServersAndRecoversWithoutALeader(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1})
	node := c.Clients[0]
	must(t, node.Client.Catalog().Register(t.Context(), api.CatalogRegistration{
		Node: "outside", Address: "192.0.2.1", Service: &api.AgentService{Service: "web"},
	}))
	// The wait outlasts the test, so its end cannot be what tells the Watcher.
	web := node.Client.Health().Watch(t.Context(), "web", api.Query{Wait: 10 * time.Minute})
	defer web.Close()
	await := func(what string, want error) {
		t.Helper()
		agenttest.Eventually(t, what, func() bool {
			_, err := web.Pick(t.Context())
			return errors.Is(err, want)
		})
	}
	await("the instance is served", nil)
	c.Isolate(node)
	await("its health is unknown", api.ErrHealthUnknown)
	c.Servers[1].Stop()
	c.Servers[2].Stop()
	c.Heal()
	await("it is served again", nil)
}
