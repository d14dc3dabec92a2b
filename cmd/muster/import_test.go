//go:build unix

package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

// realConsul is a lone Consul server with ACLs, whose management token is the test cluster's.
type realConsul struct {
	t                        *testing.T
	binary, dataDir, address string
	settings                 string
	process                  *exec.Cmd
	client                   *api.Client
}

func findConsul(t *testing.T) string {
	t.Helper()
	binary, err := exec.LookPath(cmp.Or(os.Getenv("CONSUL"), "consul"))
	if err != nil {
		t.Skipf("needs Consul 1.7.3, on PATH or named by $CONSUL: %v", err)
	}
	return binary
}

// succeeded takes a call's results, and gives its answer to a test that ends if there is none.
func succeeded[T any](answer T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		mustSucceed(t, err)
		return answer
	}
}

func mustSucceed(t *testing.T, errs ...error) {
	t.Helper()
	if err := cmp.Or(errs...); err != nil {
		t.Fatal(err)
	}
}

func newConsul(t *testing.T, binary string, place *config.Config) *realConsul {
	t.Helper()
	web := place.HTTPAddrs[0].TCP
	c := &realConsul{t: t, binary: binary, dataDir: place.DataDir, address: web.String()}
	c.settings = writeTempFile(t, "consul.hcl", fmt.Sprintf(`
		server = true, bootstrap = true, node_name = "old", primary_datacenter = "dc1", disable_update_check = true
		enable_script_checks = true, data_dir = %q, bind_addr = "%s", client_addr = "%s"
		ports { http = %d, serf_lan = %d, server = %d, serf_wan = -1, dns = -1 }
		performance { raft_multiplier = 1 }
		acl { enabled = true, default_policy = "deny", tokens { master = %[7]q, agent = %[7]q } }`,
		c.dataDir, place.BindAddr, web.Addr(), web.Port(), place.SerfPort, place.ServerPort, agenttest.ManagementToken))
	c.client = succeeded(api.New(api.Config{Address: c.address, Token: agenttest.ManagementToken}))(t)
	return c
}

func (c *realConsul) start() {
	t := c.t
	t.Helper()
	process := exec.CommandContext(t.Context(), c.binary, "agent", "-config-file="+c.settings)
	var log strings.Builder
	process.Stdout, process.Stderr = &log, &log
	mustSucceed(t, process.Start())
	c.process = process
	t.Cleanup(func() {
		if _ = process.Wait(); t.Failed() { // it was killed as the test ended
			t.Logf("Consul's log:\n%s", &log)
		}
	})
	agenttest.Eventually(t, "Consul serves", func() bool {
		_, _, err := c.client.ACL().Policies(t.Context(), api.Query{})
		checks, _, _ := c.client.Health().Node(t.Context(), "old", api.Query{})
		return err == nil && len(checks) > 0
	})
}

func (c *realConsul) stop() {
	c.t.Helper()
	mustSucceed(c.t, c.process.Process.Signal(syscall.SIGTERM))
	_ = c.process.Wait() // a server that stops without leaving exits with 1
}

func (c *realConsul) files() map[string]string {
	c.t.Helper()
	files := map[string]string{}
	mustSucceed(c.t, filepath.WalkDir(c.dataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(succeeded(os.ReadFile(path))(c.t))
		}
		return err
	}))
	return files
}

// put sends what package api cannot say to so old a Consul.
func (c *realConsul) put(route, body string) {
	t := c.t
	t.Helper()
	request := succeeded(http.NewRequestWithContext(t.Context(), http.MethodPut, "http://"+c.address+"/v1/"+route, strings.NewReader(body)))(t)
	request.Header.Set("X-Consul-Token", agenttest.ManagementToken)
	reply, err := http.DefaultClient.Do(request)
	mustSucceed(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Fatalf("Consul answered %s with %s", route, reply.Status)
	}
}

// populate returns the token of the service web.
func (c *realConsul) populate() api.ACLToken {
	t, ctx, acls := c.t, c.t.Context(), c.client.ACL()
	succeeded(acls.CreatePolicy(ctx, api.ACLPolicy{Name: "web", Rules: `service "web" { policy = "write" } key_prefix "" { policy = "read" }`}))(t)
	succeeded(acls.CreateRole(ctx, api.ACLRole{Name: "frontend", Policies: []api.ACLLink{{Name: "web"}}}))(t)
	token := succeeded(acls.CreateToken(ctx, api.ACLToken{Roles: []api.ACLLink{{Name: "frontend"}}, ExpirationTTL: api.Duration(time.Hour)}))(t)

	c.put("acl/create", `{"Rules": "operator = \"read\""}`)
	c.put("catalog/register", `{"Node": "rds", "Address": "127.0.0.9", "Service": {"Service": "db", "Port": 5432},
		"Check": {"Name": "db", "ServiceID": "db", "Status": "warning", "Definition": {"TCP": "127.0.0.9:5432", "Interval": "5s"}}}`)

	hour, owner, admin := api.Duration(time.Hour), c.client.WithToken(token.SecretID).Agent(), c.client.Agent()
	mustSucceed(t,
		owner.RegisterService(ctx, api.ServiceRegistration{ID: "live", Name: "web", Port: 80, Tags: []string{"v1"}, Check: &api.CheckRegistration{TTL: hour}}),
		owner.RegisterService(ctx, api.ServiceRegistration{ID: "lapsed", Name: "web", Check: &api.CheckRegistration{TTL: api.Duration(time.Millisecond)}}),
		owner.RegisterService(ctx, api.ServiceRegistration{ID: "silent", Name: "web", Check: &api.CheckRegistration{TTL: hour, Status: api.StatusPassing}}),
		owner.RegisterService(ctx, api.ServiceRegistration{ID: "resting", Name: "web"}),
		owner.RegisterService(ctx, api.ServiceRegistration{ID: "scripted", Name: "web", Check: &api.CheckRegistration{Args: []string{"true"}, Interval: hour}}),
		admin.RegisterService(ctx, api.ServiceRegistration{Name: "meshed", Port: 1, Connect: []byte(`{"Native": true}`)}),
		admin.RegisterCheck(ctx, api.CheckRegistration{Name: "disk", TTL: hour}),
		owner.SetServiceMaintenance(ctx, "resting", true, "new disk"),
		owner.Pass(ctx, "service:live", ""), owner.Pass(ctx, "service:lapsed", ""), admin.Pass(ctx, "disk", ""),
	)
	return token
}

func TestMoveFromConsulAndBack(t *testing.T) {
	t.Parallel()
	binary, ctx := findConsul(t), t.Context()
	cluster := agenttest.Start(t, agenttest.Options{ACL: true})
	node := cluster.Servers[0]
	consul := newConsul(t, binary, cluster.Add(false).Config)
	consul.start()
	token := consul.populate()
	latestDeadline := time.Now().Add(time.Hour)

	const admin = agenttest.ManagementToken
	live, saved := "-from="+consul.address+" -from-token="+admin, "-data-dir="+consul.dataDir
	imports := func(flags string, wantLines ...string) {
		t.Helper()
		stdout, stderr, code := runMuster(t, terminal{t, node.URL}.words("import consul -token="+admin+" "+flags)...)
		if output := stdout + stderr; code != 2 || strings.Contains(output, admin) || strings.Contains(output, token.SecretID) {
			t.Fatalf("%s exited with %d, or printed a secret:\n%s", flags, code, output)
		}
		for _, want := range wantLines {
			if !regexp.MustCompile(`(?m)^` + strings.ReplaceAll(want, " ", " +")).MatchString(stdout) {
				t.Errorf("no line matches %q in\n%s", want, stdout)
			}
		}
	}
	servesOnlyLive := func(registry string, client *api.Client) {
		t.Helper()
		agenttest.Eventually(t, registry+" has five instances, of which live is served", func() bool {
			all, _, err := client.Health().Service(ctx, "web", api.Query{})
			passing, _, _ := client.Health().Service(ctx, "web", api.Query{Passing: true})
			return err == nil && len(all) == 5 && len(passing) == 1 && passing[0].Service.ID == "live" && passing[0].Service.Port == 80
		})
	}

	terminal{t, consul.address}.fails(1, "not Muster", "import consul -token="+admin+" "+live)
	terminal{t, node.URL}.fails(1, "403", "import consul -dry-run -from="+consul.address)
	terminal{t, node.URL}.fails(1, "data_dir", "import consul -dry-run -data-dir="+t.TempDir())
	imports("-dry-run "+live+" "+saved, "policy web would copy", "token .* skipped", "service meshed skipped Connect", "service live would copy")
	if roles, _, err := node.Client.ACL().Roles(ctx, api.Query{}); err != nil || len(roles) != 0 {
		t.Errorf("a dry run made the roles %v, %v", roles, err)
	}

	// Each item goes in with its own token, and so far Muster knows only the management token.
	imports(saved, "service live skipped .*403", "check disk copied passing")
	imports(live, "policy web copied", "role frontend copied", "token "+token.AccessorID+" copied", "token .* kept its secret", "external service rds/db copied")
	succeeded(consul.client.ACL().UpdateToken(ctx, api.ACLToken{AccessorID: api.AnonymousAccessorID, Policies: []api.ACLLink{{Name: "web"}}}))(t)
	imports(live, "policy web kept", "role frontend kept", "token "+token.AccessorID+" kept", "token "+api.AnonymousAccessorID+" updated")
	if copied, _, err := node.Client.ACL().SelfToken(ctx, api.Query{Token: token.SecretID}); err != nil || !copied.ExpirationTime.Equal(token.ExpirationTime) {
		t.Errorf("the token expires at %v, %v; want %v", copied.ExpirationTime, err, token.ExpirationTime)
	}
	if db, _, err := node.Client.Health().Service(ctx, "db", api.Query{}); err != nil || len(db) != 1 || db[0].HostPort() != "127.0.0.9:5432" || db[0].Checks[0].Status != api.StatusWarning {
		t.Errorf("the external service is %+v, %v", db, err)
	}
	if old, _, err := node.Client.Catalog().Node(ctx, "old", api.Query{}); err != nil || old != nil {
		t.Errorf("Consul's own node arrived: %v, %v", old, err)
	}

	// The cut-over.
	consul.stop()
	before := consul.files()
	// An application that is quicker than the import must still get its maintenance back.
	mustSucceed(t, node.Client.Agent().RegisterService(ctx, api.ServiceRegistration{ID: "resting", Name: "web"}))
	imports(saved, "service resting kept", "service live copied", "check service:live copied passing", "check service:lapsed copied critical", "service scripted skipped it stays critical")
	imports(saved, "service live kept", "check disk kept", "service scripted skipped")
	servesOnlyLive("Muster", node.Client)
	deadline := func() time.Time {
		return succeeded(node.Client.Agent().Checks(ctx, api.Query{}))(t)["service:live"].ExpiresAt
	}
	if got := deadline(); got.After(latestDeadline) || got.Before(latestDeadline.Add(-time.Minute)) {
		t.Errorf("live expires at %v, want just before %v", got, latestDeadline)
	}
	mustSucceed(t, node.Client.WithToken(token.SecretID).Agent().Pass(ctx, "service:live", ""))
	if got := deadline(); !got.After(latestDeadline) {
		t.Errorf("after a heartbeat live expires at %v, so it has lost its whole TTL", got)
	}
	if !maps.Equal(before, consul.files()) {
		t.Error("the import changed Consul's data directory")
	}

	// The way back.
	node.Stop()
	consul.start()
	mustSucceed(t, consul.client.WithToken(token.SecretID).Agent().Pass(ctx, "service:live", "back"))
	agenttest.Eventually(t, "Consul serves live again", func() bool {
		passing, _, err := consul.client.Health().Service(ctx, "web", api.Query{Passing: true, Tags: []string{"v1"}})
		return err == nil && len(passing) == 1
	})

	consul.stop()
	mustSucceed(t, os.WriteFile(filepath.Join(consul.dataDir, "checks", "cut"), []byte(`{"Token": "`), 0o600))
	terminal{t, node.URL}.fails(1, "cut is damaged", "import consul -dry-run "+saved)
}
