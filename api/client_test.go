package api_test

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/api"
)

func newClient(t *testing.T, config api.Config) *api.Client {
	t.Helper()
	client, err := api.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// echoToken answers /v1/status/leader with the token that it was sent.
func echoToken(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, `"`+r.Header.Get("X-Consul-Token")+`"`)
}

func TestRequests(t *testing.T) {
	seen := make(chan string, 1)
	c := newClient(t, api.Config{Address: serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen <- strings.TrimSpace(r.Method + " " + r.RequestURI + " " + string(body))
		_, _ = io.WriteString(w, "null")
	})})
	expect := func(want string, err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v", want, err)
		}
		if got := <-seen; got != want {
			t.Errorf("sent %s\nwant %s", got, want)
		}
	}
	ctx := t.Context()
	web := api.ServiceRegistration{Name: "web", Check: &api.CheckRegistration{TTL: api.Duration(time.Second)}}

	expect(`PUT /v1/agent/service/register?replace-existing-checks=true {"Name":"web","Check":{"TTL":"1s"}}`, c.Agent().ReplaceService(ctx, web))
	expect(`PUT /v1/agent/service/deregister/a%2F..%2Fb%20%3F%23%25%C3%A9`, c.Agent().DeregisterService(ctx, "a/../b ?#%é"))
	expect(`PUT /v1/agent/check/update/service:web {"Status":"warning","Output":"slow"}`, c.Agent().Warn(ctx, "service:web", "slow"))
	expect(`PUT /v1/agent/service/maintenance/web?enable=true&reason=a+%26+b`, c.Agent().SetServiceMaintenance(ctx, "web", true, "a & b"))
	expect(`PUT /v1/agent/force-leave/n?prune=true`, c.Agent().ForceLeave(ctx, "n", true))
	expect(`PUT /v1/agent/force-leave/n`, c.Agent().ForceLeave(ctx, "n", false))
	expect(`PUT /v1/agent/token/default {"Token":""}`, c.Agent().SetToken(ctx, api.TokenDefault, ""))
	expect(`PUT /v1/catalog/deregister {"Node":"n"}`, c.Catalog().Deregister(ctx, api.CatalogDeregistration{Node: "n"}))
	expect(`POST /v1/operator/keyring {"Key":"k"}`, c.Operator().InstallKey(ctx, "k"))
	expect(`DELETE /v1/acl/role/r`, c.ACL().DeleteRole(ctx, "r"))

	_, _, err := c.Health().Service(ctx, "web", api.Query{
		Datacenter: "dc2", Stale: true, Passing: true, Index: 7, Wait: time.Minute, Near: "_agent", Token: "not in the URL",
		Filter: "a == b", Tags: []string{"x", "y"}, NodeMeta: map[string]string{"rack": "r1", "os": "bsd"},
	})
	expect("GET /v1/health/service/web?dc=dc2&filter=a+%3D%3D+b&index=7&near=_agent&node-meta=os%3Absd&node-meta=rack%3Ar1"+
		"&passing=true&stale=true&tag=x&tag=y&wait=1m0s", err)
}

func TestCachedReadAndItsMetadata(t *testing.T) {
	c := newClient(t, api.Config{Address: serve(t, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Cache-Control"); got != "max-age=30, stale-if-error=60" {
			t.Errorf("Cache-Control is %q", got)
		}
		for name, value := range map[string]string{
			"X-Consul-Index": "42", "X-Consul-KnownLeader": "true", "X-Consul-LastContact": "15", "X-Cache": "HIT", "Age": "3",
			"X-Consul-Results-Filtered-By-ACLs": "true",
		} {
			w.Header().Set(name, value)
		}
		_, _ = io.WriteString(w, `[{"Node":"n1"}]`)
	})})
	nodes, meta, err := c.Catalog().Nodes(t.Context(), api.Query{Cached: true, MaxAge: 30 * time.Second, StaleIfError: time.Minute})
	want := api.QueryMeta{Index: 42, KnownLeader: true, LastContact: 15 * time.Millisecond, CacheHit: true, Age: 3 * time.Second, FilteredByACLs: true}
	if err != nil || len(nodes) != 1 || nodes[0].Node != "n1" || meta != want {
		t.Errorf("got %v, %+v, %v", nodes, meta, err)
	}
}

func TestRefusalIsOneBoundedLine(t *testing.T) {
	c := newClient(t, api.Config{Address: serve(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "Permission denied:\n\tno"+strings.Repeat(" x", 1<<16), http.StatusForbidden)
	})})
	err := c.Agent().Reload(t.Context())
	if api.StatusCode(err) != http.StatusForbidden || !strings.HasPrefix(err.Error(), "Permission denied: no x") || len(err.Error()) > 5000 {
		t.Errorf("got %.100v", err)
	}
}

func TestLocalHealthTellsVerdictsFromRefusals(t *testing.T) {
	c := newClient(t, api.Config{Address: serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/busy") {
			http.Error(w, "too many connections", http.StatusTooManyRequests)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "/down") {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, `{"AggregatedStatus":"critical"}`)
	})})
	if health, err := c.Agent().HealthByID(t.Context(), "down"); err != nil || health.AggregatedStatus != api.StatusCritical {
		t.Errorf("a critical instance gave %+v, %v", health, err)
	}
	for id, want := range map[string]int{"busy": http.StatusTooManyRequests, "unknown": http.StatusNotFound} {
		if _, err := c.Agent().HealthByID(t.Context(), id); api.StatusCode(err) != want {
			t.Errorf("%s gave %v, want status %d", id, err, want)
		}
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the token went to another host") })
	c := newClient(t, api.Config{Token: "secret", Address: serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, other, http.StatusTemporaryRedirect)
	})})
	if err := c.Agent().Reload(t.Context()); api.StatusCode(err) != http.StatusTemporaryRedirect {
		t.Errorf("got %v", err)
	}
}

func TestCancelEndsABlockingQuery(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := newClient(t, api.Config{Address: serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})})
	if _, _, err := c.Catalog().Services(ctx, api.Query{Index: 1}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWhichTokenIsSent(t *testing.T) {
	address := serve(t, echoToken)
	plain := newClient(t, api.Config{Address: address, Token: "config"})
	for _, test := range []struct {
		client *api.Client
		query  api.Query
		want   string
	}{
		{plain.WithToken("other"), api.Query{}, "other"},
		{plain, api.Query{}, "config"},
		{plain, api.Query{Token: "query"}, "query"},
		{newClient(t, api.Config{Address: address, Token: "config", TokenFile: writeFile(t, "\ufefffile\r\n")}), api.Query{}, "file"},
		{newClient(t, api.Config{Address: address, Token: "config", TokenFile: writeFile(t, "\n")}), api.Query{}, "config"},
	} {
		if got, err := test.client.Status().Leader(t.Context(), test.query); got != test.want || err != nil {
			t.Errorf("sent %q, %v; want %q", got, err, test.want)
		}
	}
}

func TestHTTPSFromTheEnvironment(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(echoToken))
	defer server.Close()
	ca := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	t.Setenv("CONSUL_HTTP_ADDR", server.Listener.Addr().String())
	t.Setenv("CONSUL_HTTP_SSL", "true")
	t.Setenv("CONSUL_HTTP_TOKEN", "env")

	for name, value := range map[string]string{
		"CONSUL_CACERT": ca, "CONSUL_CAPATH": filepath.Dir(ca), "CONSUL_HTTP_SSL_VERIFY": "false", "CONSUL_HTTP_AUTH": "a:b",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			client, err := api.NewFromEnv()
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			got, err := client.Status().Leader(t.Context(), api.Query{})
			if trusted := name != "CONSUL_HTTP_AUTH"; trusted != (err == nil && got == "env") {
				t.Errorf("got %q, %v; want trust to be %t", got, err, trusted)
			}
		})
	}
}

func TestUnixSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // an absolute path may be too long for a socket
	listener, err := net.Listen("unix", "http.sock")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(echoToken)}}
	server.Start()
	defer server.Close()
	c := newClient(t, api.Config{Address: "unix://http.sock", Token: "t"})
	if got, err := c.Status().Leader(t.Context(), api.Query{}); got != "t" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBadConfig(t *testing.T) {
	for _, test := range []struct {
		config api.Config
		want   string
	}{
		{api.Config{Address: "ftp://user:hunter2@127.0.0.1"}, "address is not valid"},
		{api.Config{Address: "127.0.0.1:port"}, "address is not valid"},
		{api.Config{Address: "unix://"}, "address is not valid"},
		{api.Config{TokenFile: filepath.Join(t.TempDir(), "missing")}, "token file"},
		{api.Config{TokenFile: writeFile(t, "AccessorID: a\nSecretID: hunter2\n")}, "on one line"},
		{api.Config{TLS: api.TLSConfig{CAFile: writeFile(t, "junk")}}, "no CA certificate"},
		{api.Config{TLS: api.TLSConfig{CertFile: "cert.pem"}}, "both or neither"},
	} {
		_, err := api.New(test.config)
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v gave %v, want %q and no secret", test.config, err, test.want)
		}
	}
}
