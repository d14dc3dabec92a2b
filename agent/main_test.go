package agent_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m,
		// The tests' own HTTP clients keep idle connections.
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
		// memberlist does not interrupt a probe at shutdown, and one of a dead node takes seconds to time out.
		goleak.IgnoreAnyFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"))
}

// modes are all the ways to read.
var modes = map[string]api.Query{"default": {}, "stale": {Stale: true}, "consistent": {Consistent: true}, "cached": {Cached: true}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// register adds a service whose TTL check, unless ttl is 0, starts out passing.
func register(t *testing.T, node *agenttest.Node, name, id string, ttl time.Duration) {
	t.Helper()
	must(t, node.Client.Agent().RegisterService(t.Context(), definition(name, id, ttl)))
}

func definition(name, id string, ttl time.Duration) api.ServiceRegistration {
	service := api.ServiceRegistration{Name: name, ID: id, Port: 80}
	if ttl != 0 {
		service.Check = &api.CheckRegistration{TTL: api.Duration(ttl), Status: api.StatusPassing}
	}
	return service
}

// instances returns the IDs that a health query lists.
func instances(t *testing.T, node *agenttest.Node, service string, query api.Query) ([]string, error) {
	entries, _, err := node.Client.Health().Service(t.Context(), service, query)
	ids := []string{}
	for _, entry := range entries {
		ids = append(ids, entry.Service.ID)
	}
	return ids, err
}

func passing(query api.Query) api.Query {
	query.Passing = true
	return query
}

// waitFor waits until a query lists exactly the given IDs.
func waitFor(t *testing.T, node *agenttest.Node, service string, query api.Query, want ...string) {
	t.Helper()
	agenttest.Eventually(t, node.Config.NodeName+" lists the wanted instances of "+service, func() bool {
		got, err := instances(t, node, service, query)
		return err == nil && slices.Equal(got, want)
	})
}

func raftEntries(t *testing.T, server *agenttest.Node) int {
	t.Helper()
	return raftFigure(t, server, "last_log_index")
}

func raftFigure(t *testing.T, server *agenttest.Node, name string) int {
	t.Helper()
	figure, err := strconv.Atoi(server.Agent.Self().Stats["raft"][name])
	must(t, err)
	return figure
}

func syncItems(t *testing.T, node *agenttest.Node) map[string]api.SyncItem {
	t.Helper()
	status, err := node.Client.Agent().Sync(t.Context())
	must(t, err)
	items := map[string]api.SyncItem{}
	for _, item := range status.Items {
		items[item.ID] = item
	}
	return items
}

func newToken(t *testing.T, node *agenttest.Node, name, rules string) api.ACLToken {
	t.Helper()
	policy, err := node.Client.ACL().CreatePolicy(t.Context(), api.ACLPolicy{Name: name, Rules: rules})
	must(t, err)
	token, err := node.Client.ACL().CreateToken(t.Context(), api.ACLToken{Policies: []api.ACLLink{{ID: policy.ID}}})
	must(t, err)
	return token
}

func clientWith(t *testing.T, node *agenttest.Node, secret string) *api.Client {
	t.Helper()
	client, err := api.New(api.Config{Address: node.URL, Token: secret})
	must(t, err)
	return client
}
