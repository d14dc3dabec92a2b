package agent_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

func TestAReadSeesTheWriteBeforeIt(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1}).Clients[0]
	agent, ctx := node.Client.Agent(), t.Context()
	for n := range 10 {
		id := fmt.Sprint("web-", n)
		for step, write := range []func() error{
			func() error { return agent.RegisterService(ctx, definition("web", id, time.Hour)) },
			func() error { return agent.Fail(ctx, "service:"+id, "") },
			func() error { return agent.Pass(ctx, "service:"+id, "") },
			func() error { return agent.DeregisterService(ctx, id) },
		} {
			must(t, write())
			started := time.Now()
			got, err := instances(t, node, "web", passing(api.Query{Consistent: n%2 == 0}))
			must(t, err)
			// After a second the read goes on without the write.
			if slices.Contains(got, id) != (step%2 == 0) && time.Since(started) < time.Second {
				t.Fatalf("after step %d for %s, the read has %v", step, id, got)
			}
		}
	}
}

func TestLocalityAndPortsAreStoredServedAndFiltered(t *testing.T) {
	t.Parallel()
	here := api.Locality{Region: "north", Zone: "north-1"}
	node := agenttest.Start(t, agenttest.Options{Configure: func(c *config.Config) { c.Locality = here }}).Servers[0]
	ports := []api.ServicePort{{Name: "metrics", Port: 9102}, {Name: "http", Port: 8080, Default: true}}
	must(t, node.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{Name: "web", ID: "placed", Locality: &here, Ports: ports}))
	register(t, node, "web", "plain", 0)
	must(t, node.Client.Catalog().Register(t.Context(), api.CatalogRegistration{
		Node: "outside", SkipNodeUpdate: true, Service: &api.AgentService{Service: "web", ID: "far", Locality: &api.Locality{Zone: "south-1"}},
	}))
	node.Stop()
	node.Start()
	for filter, want := range map[string]string{
		`Service.Locality.Zone == "north-1"`: "placed", `Service.Locality.Zone == "south-1"`: "far", `Service.Ports.Name == metrics`: "placed",
		`Node.Locality.Region == north`: "placed plain",
	} {
		waitFor(t, node, "web", api.Query{Filter: filter}, strings.Fields(want)...)
	}
	listed, _, err := node.Client.Catalog().Service(t.Context(), "web", api.Query{Filter: "ServiceID == placed"})
	must(t, err)
	if got := listed[0]; got.ServicePort != 8080 || !cmp.Equal(got.ServicePorts, ports) || *got.ServiceLocality != here {
		t.Errorf("got %+v", got)
	}
}

func TestAServiceNamedConsulStandsBesideTheServers(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	register(t, node, "consul", "", time.Hour)
	must(t, node.Client.Agent().Pass(t.Context(), "service:consul", ""))
	waitFor(t, node, "consul", passing(api.Query{}), "_consul", "consul")
	answersHold(t, node, map[string][]string{
		"/v1/agent/services": {`"consul":{"ID":"consul"`}, "/v1/agent/service/consul": {`"Port":80`}, "/v1/agent/checks": {`"ServiceID":"consul"`},
	})
	must(t, node.Client.Agent().DeregisterService(t.Context(), "consul"))
	waitFor(t, node, "consul", api.Query{}, "consul")
}

func TestDoubledSlashesAreMendedOutsideAnID(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	register(t, node, "web", "http://web//1", 0)
	for _, path := range []string{"//v1/agent/service/", "/v1//agent///service/", "/v1/agent/service/"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, node.URL+path+"http://web//1", nil)
		must(t, err)
		response, err := http.DefaultTransport.RoundTrip(request) // which follows no redirect
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != http.StatusOK {
			t.Errorf("%s gave %s", path, response.Status)
		}
	}
}

func TestACLRecordsTakeUpperCaseIDsAndSlashes(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{ACL: true}).Servers[0]
	acls, ctx := node.Client.ACL(), t.Context()
	const accessor, secret = "AAAAAAAA-AAAA-4AAA-8AAA-AAAAAAAAAAAA", "BBBBBBBB-BBBB-4BBB-8BBB-BBBBBBBBBBBB"
	policy, err := acls.CreatePolicy(ctx, api.ACLPolicy{Name: "team/web", Rules: `service "web" { policy = "write" }`})
	must(t, err)
	_, err = acls.CreateToken(ctx, api.ACLToken{
		AccessorID: accessor, SecretID: secret, Policies: []api.ACLLink{{ID: strings.ToUpper(policy.ID)}, {Name: api.ReadOnlyPolicyName}},
	})
	must(t, err)
	holder := clientWith(t, node, secret)
	must(t, holder.Agent().RegisterService(ctx, definition("web", "", 0)))
	if named, _, err := holder.ACL().PolicyByName(ctx, "team/web", api.Query{}); err != nil || named.ID != policy.ID {
		t.Errorf("got %+v, %v", named, err)
	}
	if holder.Agent().RegisterService(ctx, definition("db", "", 0)) == nil || acls.DeletePolicy(ctx, api.ReadOnlyPolicyID) == nil {
		t.Error("the read-only policy lets a service be written, or can be deleted")
	}
	if _, err := acls.CreateToken(ctx, api.ACLToken{AccessorID: strings.ToLower(secret)}); err == nil {
		t.Error("a secret became an accessor, in another letter case")
	}
	must(t, acls.DeleteToken(ctx, strings.ToLower(accessor)))
	agenttest.Eventually(t, "the token is dead", func() bool { return holder.Agent().RegisterService(ctx, definition("web", "", 0)) != nil })
	for _, slot := range []api.AgentTokenKind{api.TokenReplication, api.TokenDNS} {
		must(t, node.Client.Agent().SetToken(ctx, slot, secret))
	}
}

func TestDebugConfigHasConsulsKeysAndOurs(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{ACL: true}).Servers[0]
	node.Config.NodeMeta, node.Config.NodeTTL = map[string]string{"rack": "r2"}, time.Minute
	must(t, node.Client.Agent().Reload(t.Context()))
	var got map[string]json.RawMessage
	must(t, json.Unmarshal(node.Agent.Self().DebugConfig, &got))
	for key, want := range map[string]string{
		"BindAddr": fmt.Sprintf("%q", node.Config.BindAddr), "HTTPPort": fmt.Sprint(node.Config.HTTPAddrs[0].TCP.Port()), "GRPCPort": "-1", "ConnectEnabled": "false",
		"node_meta": `{"rack":"r2"}`, "node_ttl": `"5s"`, "acl.tokens.agent": `"hidden"`, "acl.tokens.default": `""`,
	} {
		if string(got[key]) != want {
			t.Errorf("%s is %s, want %s", key, got[key], want)
		}
	}
}
