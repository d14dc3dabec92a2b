//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/cmd/muster/internal/importer"
)

const deadToken = "22222222-2222-4222-8222-222222222222"

// consulDataDir makes a data directory. Each record is a file of services/ or checks/.
func consulDataDir(t *testing.T, records ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, folder := range []string{"serf", "services", "checks"} {
		mustSucceed(t, os.Mkdir(filepath.Join(dir, folder), 0o700))
	}
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "serf", "local.snapshot"), nil, 0o600))
	for i, record := range records {
		folder := "services"
		if strings.Contains(record, `"ChkType"`) {
			folder = "checks"
		}
		mustSucceed(t, os.WriteFile(filepath.Join(dir, folder, fmt.Sprint(i)), []byte(record), 0o600))
	}
	return dir
}

func savedService(id, token string) string {
	return fmt.Sprintf(`{"Token": %q, "Service": {"ID": %q, "Service": "web", "Port": 80}}`, token, id)
}

func savedCheck(id, serviceID, token, definition string) string {
	return fmt.Sprintf(`{"Token": %q, "Check": {"CheckID": %q, "Name": "c", "ServiceID": %q}, "ChkType": {%s}}`, token, id, serviceID, definition)
}

func expectImport(t *testing.T, node *agenttest.Node, flags string, wantCode int, wantLines ...string) {
	t.Helper()
	stdout, stderr, code := runMuster(t, terminal{t, node.URL}.words("import consul "+flags)...)
	if code != wantCode {
		t.Fatalf("the import exited with %d, want %d:\n%s%s", code, wantCode, stdout, stderr)
	}
	for _, want := range wantLines {
		if !regexp.MustCompile(strings.ReplaceAll(want, " ", " +")).MatchString(stdout + stderr) {
			t.Errorf("nothing matches %q in\n%s%s", want, stdout, stderr)
		}
	}
}

// awaitServed waits until the catalog lists so many instances of web, of which exactly the given ones pass.
func awaitServed(t *testing.T, node *agenttest.Node, listed int, want ...string) {
	t.Helper()
	agenttest.Eventually(t, fmt.Sprintf("%v of %d instances are served", want, listed), func() bool {
		all, _, err := node.Client.Health().Service(t.Context(), "web", api.Query{})
		var served []string
		for _, entry := range all {
			if !slices.ContainsFunc(entry.Checks, func(check api.HealthCheck) bool { return check.Status != api.StatusPassing }) {
				served = append(served, entry.Service.ID)
			}
		}
		return err == nil && len(all) == listed && slices.Equal(served, want)
	})
}

func awaitHold(t *testing.T, node *agenttest.Node, id, words string) {
	t.Helper()
	agenttest.Eventually(t, id+" is critical, and says "+words, func() bool {
		checks, _, err := node.Client.Health().State(t.Context(), api.StatusCritical, api.Query{})
		return err == nil && slices.ContainsFunc(checks, func(check api.HealthCheck) bool {
			return check.CheckID == id && strings.Contains(check.Output, words) && strings.Contains(check.Output, "deregister")
		})
	})
}

func TestImportLeavesCriticalWhatLacksACheck(t *testing.T) {
	t.Parallel()
	const admin, script = agenttest.ManagementToken, `"ScriptArgs": ["false"], "Interval": 1000000000`
	node := agenttest.Start(t, agenttest.Options{ACL: true}).Servers[0]
	ctx, agent := t.Context(), node.Client.Agent()
	for _, id := range []string{"configured", "quick", "revoked"} {
		mustSucceed(t, agent.RegisterService(ctx, api.ServiceRegistration{ID: id, Name: "web", Port: 81}))
	}
	dir := consulDataDir(t,
		savedCheck("a", "configured", admin, script),
		savedService("quick", admin), savedCheck("b", "quick", admin, script),
		savedService("docker", admin), savedCheck("c", "docker", admin, script+`, "DockerContainerID": "x"`),
		savedCheck("d", "revoked", deadToken, `"TTL": 1000000000`),
		savedService("whole", admin),
	)
	flags := "-token=" + admin + " -data-dir=" + dir
	expectImport(t, node, flags+" -dry-run", 2, "service docker skipped it stays critical")
	expectImport(t, node, flags, 2, "service configured skipped it stays critical", "service quick skipped it stays critical")
	awaitServed(t, node, 5, "whole")
	awaitHold(t, node, "_import:configured", "enable_script_checks")
	awaitHold(t, node, "_import:docker", "DockerContainerID")
	awaitHold(t, node, "_import:revoked", "ACL not found")

	mustSucceed(t, agent.DeregisterCheck(ctx, "_import:revoked"))
	awaitServed(t, node, 5, "revoked", "whole")

	for id, serviceID := range map[string]string{"a": "configured", "b": "quick", "c": "docker", "d": "revoked"} {
		replacement := api.CheckRegistration{Name: id, ServiceID: serviceID, TTL: api.Duration(time.Hour), Status: api.StatusPassing}
		mustSucceed(t, agent.RegisterCheck(ctx, replacement))
	}
	expectImport(t, node, flags, 0, "service configured updated", "service quick updated")
	awaitServed(t, node, 5, "configured", "docker", "quick", "revoked", "whole")
	if port := succeeded(agent.Services(ctx, api.Query{}))(t)["quick"].Port; port != 81 {
		t.Errorf("the repeat moved a service that had registered itself to port %d", port)
	}

	expectImport(t, node, "-token="+admin+" -data-dir="+consulDataDir(t, savedCheck("disk", "", deadToken, script)), 2, "node .* it stays critical")
	awaitServed(t, node, 5)
	awaitHold(t, node, "_import", "disk: ")
	expectImport(t, node, flags, 0, "node .* updated")
	awaitServed(t, node, 5, "configured", "docker", "quick", "revoked", "whole")
}

func TestImportSaysWhatItCouldNotMakeCritical(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{ACL: true}).Servers[0]
	ctx, acls := t.Context(), node.Client.ACL()
	succeeded(acls.CreatePolicy(ctx, api.ACLPolicy{Name: "look", Rules: `agent_prefix "" { policy = "read" }`}))(t)
	weak := succeeded(acls.CreateToken(ctx, api.ACLToken{Policies: []api.ACLLink{{Name: "look"}}}))(t)
	mustSucceed(t, node.Client.Agent().RegisterService(ctx, api.ServiceRegistration{ID: "hidden", Name: "web"}))

	const ttl = `"TTL": 1000000000`
	dir := consulDataDir(t,
		savedCheck("disk", "", deadToken, ttl),
		savedService("hidden", deadToken), savedCheck("a", "hidden", deadToken, ttl),
		savedService("new", agenttest.ManagementToken),
		savedCheck("b", "undefined", deadToken, ttl),
	)
	expectImport(t, node, "-token="+weak.SecretID+" -data-dir="+dir, 1,
		"node .* not held", "service hidden not held", "service new skipped its node lacks a check",
		"service undefined skipped the agent does not have it", "2 marked .* may be served without a check")
}

// consulWithExternalNode has one node, with one instance of web and the given checks.
func consulWithExternalNode(t *testing.T, service api.AgentService, checks ...api.HealthCheck) *api.Client {
	node := api.Node{Node: "rds", Address: "192.0.2.1"}
	for i := range checks {
		checks[i].Node, checks[i].Status = node.Node, api.StatusPassing
	}
	answers := map[string]any{
		"/v1/catalog/nodes":    []api.Node{node},
		"/v1/catalog/node/rds": api.CatalogNode{Node: node, Services: map[string]api.AgentService{service.ID: service}},
		"/v1/health/state/any": checks,
		"/v1/health/node/rds":  checks,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := json.NewEncoder(w).Encode(answers[r.URL.Path]); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	return succeeded(api.New(api.Config{Address: server.URL}))(t)
}

func TestImportLeavesCriticalAnExternalServiceThatLacksACheck(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	web := api.AgentService{ID: "web", Service: "web"}
	refusedWeb := api.AgentService{ID: "web", Service: "web", Meta: map[string]string{"no spaces": ""}}
	plain, ttl := api.HealthCheck{CheckID: "up", ServiceID: "web"}, api.CheckDefinition{TTL: api.Duration(time.Second)}
	imports := func(service api.AgentService, checks ...api.HealthCheck) {
		t.Helper()
		im := succeeded(importer.New(t.Context(), node.Client))(t)
		mustSucceed(t, im.ExternalNodes(t.Context(), consulWithExternalNode(t, service, checks...)))
	}
	for _, c := range []struct {
		service     api.AgentService
		check       api.HealthCheck
		hold, words string
	}{
		{web, api.HealthCheck{CheckID: "beat", ServiceID: "web", Definition: ttl}, "_import:web", "TTL"}, // new to Muster
		{web, api.HealthCheck{CheckID: "beat", ServiceID: "web", Type: "ttl"}, "_import:web", "TTL"},
		{web, api.HealthCheck{CheckID: "beat", Definition: ttl}, "_import", "TTL"},
		{refusedWeb, api.HealthCheck{CheckID: "more", ServiceID: "web"}, "_import:web", "Meta"},
	} {
		imports(c.service, plain, c.check)
		awaitServed(t, node, 1)
		awaitHold(t, node, c.hold, c.words)
		imports(web, plain)
		awaitServed(t, node, 1, "web")
	}
}
