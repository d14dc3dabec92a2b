package securitytest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

const (
	management = agenttest.ManagementToken
	wrongToken = "99999999-9999-4999-8999-999999999999"
	seeNodes   = `node_prefix "" { policy = "read" } `
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startPair starts one server and one client, with ACLs that deny by default.
func startPair(t *testing.T, options agenttest.Options) (server, client *agenttest.Node) {
	t.Helper()
	options.Clients, options.ACL = 1, true
	c := agenttest.Start(t, options)
	return c.Servers[0], c.Clients[0]
}

func onWeb(access string) string {
	return fmt.Sprintf(`service "web" { policy = %q } `, access)
}

// grant makes a token with a policy of its own.
func grant(t *testing.T, node *agenttest.Node, rules string) api.ACLToken {
	t.Helper()
	policy, err := node.Client.ACL().CreatePolicy(t.Context(), api.ACLPolicy{Name: uuid.NewString(), Rules: rules})
	must(t, err)
	token, err := node.Client.ACL().CreateToken(t.Context(), api.ACLToken{Policies: []api.ACLLink{{ID: policy.ID}}})
	must(t, err)
	return token
}

type reply struct {
	status int // 0 if the request failed; body then says why
	body   string
	header http.Header
}

// send makes a request such as "GET /v1/agent/self". Headers come as a name, then a value.
func send(ctx context.Context, node *agenttest.Node, token, line, body string, headers ...string) reply {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(ctx, method, node.URL+path, strings.NewReader(body))
	if err != nil {
		return reply{body: err.Error()}
	}
	request.Header.Set("X-Consul-Token", token)
	request.Header["Idempotency-Key"] = nil // lets net/http try again if a restart has closed its idle connection
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{response.StatusCode, string(text), response.Header}
}

func expect(t *testing.T, status int, node *agenttest.Node, token, line, body string, headers ...string) reply {
	t.Helper()
	got := send(t.Context(), node, token, line, body, headers...)
	if got.status != status {
		t.Errorf("%.100s %.60s: got %d %.200s, want %d", line, body, got.status, got.body, status)
	}
	return got
}

func (r reply) says(t *testing.T, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(r.body, word) {
			t.Errorf("%.300q does not say %q", r.body, word)
		}
	}
}

func register(t *testing.T, node *agenttest.Node, token, name string) {
	t.Helper()
	must(t, node.Client.WithToken(token).Agent().RegisterService(t.Context(), api.ServiceRegistration{
		Name: name, Check: &api.CheckRegistration{TTL: api.Duration(time.Hour), Status: api.StatusPassing},
	}))
}

// waitPassing waits until a service has that many passing instances.
func waitPassing(t *testing.T, node *agenttest.Node, name string, count int) {
	t.Helper()
	agenttest.Eventually(t, fmt.Sprintf("%s has %d passing", name, count), func() bool {
		entries, _, err := node.Client.Health().Service(t.Context(), name, api.Query{Passing: true})
		return err == nil && len(entries) == count
	})
}

func waitStatus(t *testing.T, status int, node *agenttest.Node, token, line string) {
	t.Helper()
	agenttest.Eventually(t, fmt.Sprint(line, " answers ", status), func() bool { return send(t.Context(), node, token, line, "").status == status })
}
