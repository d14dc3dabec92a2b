package securitytest

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

func TestBootstrapOnceAndAfterReset(t *testing.T) {
	t.Parallel()
	// With no token yet, the cluster must be open for Start to see it.
	server := agenttest.Start(t, agenttest.Options{Configure: func(c *config.Config) { c.ACL.Enabled = true }}).Servers[0]
	const bootstrap = "PUT /v1/acl/bootstrap"
	expect(t, 403, server, "", "GET /v1/acl/tokens", "")
	expect(t, 200, server, "", bootstrap, `{"BootstrapSecret":"`+management+`"}`)
	expect(t, 200, server, management, "GET /v1/acl/tokens", "")
	refusal := expect(t, 403, server, "", bootstrap, "").body
	index := regexp.MustCompile(`reset index: (\d+)`).FindStringSubmatch(refusal)
	if index == nil {
		t.Fatalf("%q names no reset index", refusal)
	}
	path := filepath.Join(server.Config.DataDir, "acl-bootstrap-reset")
	for _, step := range []struct {
		content string
		want    int
	}{{"nonsense", 403}, {index[1] + "0", 403}, {index[1] + "\n", 200}, {index[1], 403}} {
		must(t, os.WriteFile(path, []byte(step.content), 0o600))
		expect(t, step.want, server, "", bootstrap, "")
	}
}

func TestTokensAndDenials(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, agenttest.Options{})
	register(t, node, management, "db")
	waitPassing(t, node, "db", 1)
	web, err := node.Client.ACL().CreateToken(t.Context(), api.ACLToken{ServiceIdentities: []api.ACLServiceIdentity{{ServiceName: "web"}}})
	must(t, err)

	expect(t, 200, node, "", "GET /v1/acl/token/self?token="+web.SecretID, "").says(t, web.AccessorID)
	expect(t, 200, node, "", "GET /v1/acl/token/self", "", "Authorization", "Bearer "+web.SecretID).says(t, web.AccessorID)
	expect(t, 200, node, web.SecretID, "PUT /v1/agent/service/register", `{"Name":"web"}`)
	for _, taking := range []string{`{"Name":"db"}`, `{"ID":"db","Name":"web"}`, `{"ID":"web","Name":"db"}`} {
		expect(t, 403, node, web.SecretID, "PUT /v1/agent/service/register", taking).says(t, web.AccessorID, "service:write", `"db"`)
	}
	expect(t, 403, node, web.SecretID, "PUT /v1/catalog/register",
		`{"Node":"client-1","Address":"x","SkipNodeUpdate":true,"Service":{"ID":"db","Service":"web"}}`).says(t, `"db"`)

	blind := grant(t, node, seeNodes).SecretID
	for token, want := range map[string]string{blind: "true", management: "", "": ""} {
		for _, line := range []string{"GET /v1/health/service/db", "GET /v1/agent/services"} {
			if got := expect(t, 200, node, token, line, "").header.Get("X-Consul-Results-Filtered-By-ACLs"); got != want {
				t.Errorf("%s with %q: the filtered header is %q, want %q", line, token, got, want)
			}
		}
	}
}

func TestRevocationReachesOpenQueriesAndCaches(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1, ACL: true, Configure: func(c *config.Config) {
		c.ACL.TokenTTL, c.ACL.PolicyTTL, c.ACL.RoleTTL, c.ACL.DownPolicy = time.Hour, time.Hour, time.Hour, config.DownAsyncCache
	}})
	ctx, node, admin := t.Context(), c.Clients[0], c.Followers()[0]
	register(t, node, management, "web")
	waitPassing(t, node, "web", 1)

	for _, deleted := range []bool{false, true} {
		token := grant(t, admin, seeNodes+onWeb("read"))
		blocked := func(line, header, parameter string) func() reply {
			var first reply
			agenttest.Eventually(t, line+" lists the service", func() bool {
				first = send(ctx, node, token.SecretID, line, "")
				return first.status == 200 && strings.Contains(first.body, "web")
			})
			answered := make(chan reply, 1)
			go func() {
				answered <- send(ctx, node, token.SecretID, line+"&wait=20s&"+parameter+"="+first.header.Get(header), "")
			}()
			return func() reply { return <-answered }
		}
		const health = "GET /v1/health/service/web?"
		start := time.Now()
		views := []func() reply{blocked(health, "X-Consul-Index", "index"), blocked(health+"stale", "X-Consul-Index", "index"), blocked(health+"cached", "X-Consul-Index", "index")}
		local := blocked("GET /v1/agent/service/web?", "X-Consul-Contenthash", "hash")

		if deleted {
			must(t, admin.Client.ACL().DeleteToken(ctx, token.AccessorID))
		} else {
			_, err := admin.Client.ACL().UpdatePolicy(ctx, api.ACLPolicy{ID: token.Policies[0].ID, Name: "narrowed", Rules: seeNodes})
			must(t, err)
		}
		revoked := func(got reply) bool { return deleted && got.status == 403 || !deleted && got.body == "[]" }
		for i, view := range views {
			if got := view(); !revoked(got) {
				t.Errorf("deleted=%v: open query %d got %d %.100s", deleted, i, got.status, got.body)
			}
		}
		if got := local(); got.status != 403 {
			t.Errorf("deleted=%v: the query on the agent's own service got %d", deleted, got.status)
		}
		if time.Since(start) >= 20*time.Second {
			t.Errorf("deleted=%v: a query waited out its time", deleted)
		}
		if got := send(ctx, node, token.SecretID, health+"cached", "", "Cache-Control", "stale-if-error=600"); !revoked(got) {
			t.Errorf("deleted=%v: the cache still gives %d %.100s", deleted, got.status, got.body)
		}
	}
}

func TestDownPolicy(t *testing.T) {
	t.Parallel()
	// What a token that the agent has seen gets for its own service and for another, and what an unseen one gets.
	for policy, want := range map[config.DownPolicy][3]int{
		config.DownExtendCache: {200, 403, 403}, config.DownDeny: {403, 403, 403}, config.DownAllow: {200, 200, 200},
	} {
		t.Run(string(policy), func(t *testing.T) {
			t.Parallel()
			server, node := startPair(t, agenttest.Options{Configure: func(c *config.Config) {
				c.ACL.DownPolicy, c.ACL.TokenTTL, c.ACL.Tokens.AgentRecovery = policy, 0, "rescue"
			}})
			seen, unseen := grant(t, node, onWeb("write")).SecretID, grant(t, node, onWeb("write")).SecretID
			register(t, node, management, "db")
			register(t, node, seen, "web")
			server.Stop()
			time.Sleep(time.Second) // the shortest time for which rules are cached
			waitStatus(t, want[0], node, seen, "GET /v1/agent/service/web")
			waitStatus(t, want[1], node, seen, "GET /v1/agent/service/db")
			expect(t, want[2], node, unseen, "PUT /v1/agent/check/pass/service:web", "")

			// A restart empties the cache.
			node.Stop()
			node.Start()
			expect(t, 200, node, seen, "PUT /v1/agent/check/pass/service:web", "")
			expect(t, want[2], node, seen, "PUT /v1/agent/check/pass/service:db", "")
			expect(t, 200, node, "rescue", "GET /v1/agent/self", "")
			expect(t, 403, node, "rescue", "PUT /v1/agent/service/register", `{"Name":"web"}`)
		})
	}
}

func TestTokenPersistence(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, agenttest.Options{})
	for _, step := range []struct {
		persist bool
		want    int
	}{{false, 403}, {true, 200}} {
		node.Stop()
		node.Config.ACL.EnableTokenPersistence = step.persist
		node.Start()
		node.WaitJoined()
		must(t, node.Client.Agent().SetToken(t.Context(), api.TokenDefault, management))
		must(t, node.Client.Agent().Reload(t.Context()))
		expect(t, 200, node, "", "GET /v1/acl/tokens", "")
		node.Stop()
		node.Start()
		node.WaitJoined()
		expect(t, step.want, node, "", "GET /v1/acl/tokens", "")
	}
}

func waitRefused(t *testing.T, node *agenttest.Node, id, why string) {
	t.Helper()
	agenttest.Eventually(t, id+" is refused with "+why, func() bool {
		status, err := node.Client.Agent().Sync(t.Context())
		return err == nil && slices.ContainsFunc(status.Items, func(item api.SyncItem) bool {
			return item.ID == id && item.State == api.SyncRefused && strings.Contains(item.Error, why)
		})
	})
}

func TestConfigFileRegistrationToken(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, agenttest.Options{Configure: func(c *config.Config) {
		if !c.Server {
			c.Services = []config.Service{{Registration: api.ServiceRegistration{Name: "web"}}}
		}
	}})
	waitRefused(t, node, "web", "service:write")
	must(t, node.Client.Agent().SetToken(t.Context(), api.TokenConfigFileRegistration, grant(t, node, onWeb("write")).SecretID))
	waitPassing(t, node, "web", 1)
	expect(t, 403, node, "", "PUT /v1/agent/service/register", `{"Name":"web"}`)
}

func TestItemStuckOnDeadTokenIsCuredByRegisteringAgain(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, agenttest.Options{})
	ctx, doomed := t.Context(), grant(t, node, onWeb("write"))
	register(t, node, doomed.SecretID, "web")
	waitPassing(t, node, "web", 1)
	must(t, node.Client.ACL().DeleteToken(ctx, doomed.AccessorID))

	// Bad news needs no token. Good news does.
	must(t, node.Client.Agent().Fail(ctx, "service:web", ""))
	agenttest.Eventually(t, "the failure is synced", func() bool {
		status, err := node.Client.Agent().Sync(ctx)
		return err == nil && !slices.ContainsFunc(status.Items, func(item api.SyncItem) bool { return item.State != api.SyncSynced })
	})
	waitPassing(t, node, "web", 0)
	must(t, node.Client.Agent().Pass(ctx, "service:web", ""))
	waitRefused(t, node, "service:web", "ACL not found")
	register(t, node, management, "db")
	waitPassing(t, node, "db", 1)

	register(t, node, grant(t, node, onWeb("write")).SecretID, "web")
	waitPassing(t, node, "web", 1)
}
