package httpapi_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

// follower applies a stream's events, as a load balancer would. It reads only when it is asked to.
type follower struct {
	t         *testing.T
	next      func() (api.StreamEvent, error, bool)
	instances map[api.InstanceKey]api.ServiceEntry
	last      api.StreamEvent
}

func follow(t *testing.T, client *api.Client, services ...string) *follower {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	next, stop := iter.Pull2(client.Health().Stream(ctx, services, api.Query{}))
	t.Cleanup(func() { cancel(); stop() })
	return &follower{t: t, next: next, instances: map[api.InstanceKey]api.ServiceEntry{}}
}

func (f *follower) read() (err error) {
	f.last, err, _ = f.next()
	for _, key := range f.last.Removed {
		delete(f.instances, key)
	}
	for _, instance := range f.last.Instances {
		f.instances[instance.Key()] = instance
	}
	return err
}

// state is "stale", or a list such as "web/1:passing".
func (f *follower) state() string {
	if f.last.Kind == api.EventStale {
		return "stale"
	}
	var words []string
	for key, instance := range f.instances {
		status := api.StatusPassing
		for _, check := range instance.Checks {
			if check.Status != api.StatusPassing {
				status = check.Status
			}
		}
		words = append(words, key.Service+"/"+key.ID+":"+status)
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (f *follower) until(want string) {
	f.t.Helper()
	for f.last.Kind == "" || f.state() != want {
		if err := f.read(); err != nil {
			f.t.Fatalf("have %q, want %q: %v", f.state(), want, err)
		}
	}
}

func (f *follower) end() (err error) {
	for err == nil {
		err = f.read()
	}
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func register(t *testing.T, node *agenttest.Node, name, id string) {
	t.Helper()
	must(t, node.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{
		Name: name, ID: id, Check: &api.CheckRegistration{TTL: api.Duration(time.Hour), Status: api.StatusPassing},
	}))
}

func TestStreamSendsASnapshotAndThenOnlyChanges(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	register(t, node, "web", "1")
	register(t, node, "web", "2")
	register(t, node, "other", "3")
	f := follow(t, node.Client, "web", "WEB", "db")
	f.until("web/1:passing web/2:passing")

	must(t, node.Client.Agent().Fail(t.Context(), "service:2", "line\n\nevent: error"))
	f.until("web/1:passing web/2:critical")
	if f.last.Kind != api.EventChanges || len(f.last.Instances) != 1 {
		t.Errorf("one change came as %+v", f.last)
	}
	register(t, node, "db", "1") // the same ID under another name
	f.until("db/1:passing web/2:critical")
	must(t, node.Client.Agent().DeregisterService(t.Context(), "2"))
	f.until("db/1:passing")

	returning := follow(t, node.Client, "db", "other")
	must(t, returning.read())
	if returning.last.Kind != api.EventSnapshot || returning.state() != "db/1:passing other/3:passing" {
		t.Errorf("a new reader got %+v", returning.last)
	}
	node.Stop()
	if err := f.end(); api.StatusCode(err) != http.StatusServiceUnavailable {
		t.Errorf("a stopping agent ended the stream with %v", err)
	}
}

func TestStreamSaysWhenNoServerAnswersAndCatchesUp(t *testing.T) {
	t.Parallel()
	cluster := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, client := cluster.Servers[0], cluster.Clients[0]
	register(t, server, "web", "1")
	f := follow(t, client.Client, "web")
	f.until("web/1:passing")

	cluster.Isolate(client)
	f.until("stale")
	must(t, f.read())
	if f.last.Kind != api.EventStale || f.last.Reason == "" {
		t.Errorf("the keep-alive of a stale stream is %+v", f.last)
	}
	register(t, server, "web", "2")
	must(t, server.Client.Agent().Fail(t.Context(), "service:1", ""))
	cluster.Heal()
	f.until("web/1:critical web/2:passing")
}

func TestStreamIsFilteredAndEndsWithItsToken(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{ACL: true}).Servers[0]
	token, err := node.Client.ACL().CreateToken(t.Context(), api.ACLToken{})
	must(t, err)
	policy, err := node.Client.ACL().CreatePolicy(t.Context(), api.ACLPolicy{
		Name: "web", Rules: `service "web" { policy = "read" } node_prefix "" { policy = "read" }`,
	})
	must(t, err)
	register(t, node, "secret", "1")
	register(t, node, "web", "2")
	f := follow(t, node.Client.WithToken(token.SecretID))
	f.until("")

	token.Policies = []api.ACLLink{{ID: policy.ID}}
	_, err = node.Client.ACL().UpdateToken(t.Context(), token)
	must(t, err)
	f.until("web/2:passing")
	must(t, node.Client.ACL().DeleteToken(t.Context(), token.AccessorID))
	if err := f.end(); api.StatusCode(err) != http.StatusForbidden {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestSlowReaderSkipsToThePresent(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	f := follow(t, node.Client, "big")
	f.until("")

	// Together these are more than the sockets between the two can hold.
	const versions = 40
	service := &api.AgentService{Service: "big", Tags: slices.Repeat([]string{strings.Repeat("x", 4000)}, 100)}
	for service.Port = 1; service.Port <= versions; service.Port++ {
		must(t, node.Client.Catalog().Register(t.Context(), api.CatalogRegistration{Node: "outside", Address: "192.0.2.1", Service: service}))
	}
	events := 0
	for !slices.ContainsFunc(slices.Collect(maps.Values(f.instances)), func(e api.ServiceEntry) bool { return e.Service.Port == versions }) {
		if err := f.read(); err != nil { // on a busy machine it was slow enough to be dropped
			f = follow(t, node.Client, "big")
			must(t, f.read())
		}
		events += len(f.last.Instances)
	}
	if events >= versions {
		t.Errorf("%d versions came as %d events", versions, events)
	}
}

func TestStreamRefusals(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	for want, services := range map[string][]string{"is empty": {""}, "not valid UTF-8": {"\xff"}, "name none": slices.Repeat([]string{"a"}, 201)} {
		if err := follow(t, node.Client, services...).read(); api.StatusCode(err) != http.StatusBadRequest || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want a 400 that says %q", err, want)
		}
	}
	for _, err := range node.Client.Health().Stream(t.Context(), nil, api.Query{Passing: true}) {
		if api.StatusCode(err) != http.StatusBadRequest {
			t.Fatalf("a stream of only passing instances gave %v", err)
		}
	}
}

func TestStreamWithALimitCarriesOnlyTroubleAndCountsTheRest(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	agent := node.Client.Agent()
	add := func(id string) {
		check := &api.CheckRegistration{TTL: api.Duration(time.Hour), Status: api.StatusPassing}
		must(t, agent.RegisterService(t.Context(), api.ServiceRegistration{Name: "web", ID: id, Check: check}))
	}
	add("a")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, node.URL+"/v1/health/stream?service=web&limit=1", nil)
	must(t, err)
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	must(t, err)
	defer response.Body.Close()

	lines, kind := bufio.NewScanner(response.Body), ""
	f, omitted := &follower{t: t, instances: map[api.InstanceKey]api.ServiceEntry{}}, map[string]api.Tally{}
	f.next = func() (event api.StreamEvent, err error, ok bool) {
		for lines.Scan() {
			if data, found := strings.CutPrefix(lines.Text(), "data: "); found {
				event.Kind, err = kind, json.Unmarshal([]byte(data), &event)
				break
			}
			kind = strings.TrimPrefix(lines.Text(), "event: ")
		}
		if kind == api.EventSnapshot {
			clear(f.instances)
		}
		if event.Omitted != nil {
			maps.Copy(omitted, event.Omitted.Services)
			maps.Copy(omitted, event.Omitted.Nodes)
		}
		return event, errors.Join(err, lines.Err()), true
	}
	until := func(carried string, counted api.Tally) {
		t.Helper()
		for f.until(carried); omitted["web"] != counted || omitted[node.Config.NodeName] != counted; f.until(carried) {
			must(t, f.read())
		}
	}
	until("web/a:passing", api.Tally{})
	add("b")
	add("c")
	until("", api.Tally{Passing: 3})
	must(t, agent.Warn(t.Context(), "service:a", ""))
	until("web/a:warning", api.Tally{Passing: 2})
	must(t, agent.Fail(t.Context(), "service:b", ""))
	until("web/a:warning", api.Tally{Passing: 1, Critical: 1})
	must(t, agent.Pass(t.Context(), "service:a", ""))
	must(t, agent.DeregisterService(t.Context(), "b"))
	until("", api.Tally{Passing: 2})
}
