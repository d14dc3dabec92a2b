package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/version"
)

// terminal runs commands against one agent.
type terminal struct {
	t       *testing.T
	address string
}

// words splits a command line at spaces, and adds the agent's address before its first flag or further argument.
func (term terminal) words(line string, more ...string) []string {
	words := strings.Fields(line)
	flags := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") })
	if flags < 0 {
		flags = len(words)
	}
	return slices.Concat(slices.Insert(words, flags, "-http-addr="+term.address), more)
}

func (term terminal) prints(want, line string, more ...string) {
	term.t.Helper()
	expectOutput(term.t, want, term.words(line, more...)...)
}

func (term terminal) fails(code int, words, line string, more ...string) {
	term.t.Helper()
	expectFailure(term.t, code, words, term.words(line, more...)...)
}

// await repeats a command until it succeeds with an output that matches pattern.
func (term terminal) await(pattern, line string, more ...string) {
	term.t.Helper()
	var stdout, stderr string
	matched := false
	defer func() {
		if !matched {
			term.t.Logf("it last printed:\n%s%s", stdout, stderr)
		}
	}()
	agenttest.Eventually(term.t, fmt.Sprintf("%q prints %q", line, pattern), func() bool {
		var code int
		stdout, stderr, code = runMuster(term.t, term.words(line, more...)...)
		matched = code == 0 && regexp.MustCompile(pattern).MatchString(stdout)
		return matched
	})
}

func awaitFile(t *testing.T, path, words string) {
	t.Helper()
	agenttest.Eventually(t, fmt.Sprintf("%s holds %q", filepath.Base(path), words), func() bool {
		text, err := os.ReadFile(path)
		return err == nil && strings.Contains(string(text), words)
	})
}

func TestMembershipCommands(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	newcomer := c.Add(false)
	newcomer.Config.RetryJoin = nil
	newcomer.Start()
	server, client := terminal{t, c.Servers[0].URL}, terminal{t, newcomer.URL}

	client.prints("Successfully joined cluster by contacting 1 nodes.\n", "join", c.Servers[0].GossipAddress())
	server.await(`^Node .*\nserver-1 +\S+ +alive +server +`+version.ConsulAPI+` +2 +dc1 .*\nclient-1 .*\nclient-2 +\S+ +alive +client `, "members")
	server.await(`^Node .*\nserver-1\.dc1 .*\n$`, "members -wan")
	server.await(`^Node .*\nserver-1 .*role=consul.*\n$`, "members -detailed", "-filter=Tags.role == consul")
	server.await(`client-2`, "catalog nodes")

	client.prints("Graceful leave complete\n", "leave")
	<-newcomer.Agent.Done()
	newcomer.Stop()
	server.await(`\nclient-2 `, "members -status=left")

	c.Clients[0].Stop()
	server.await(`\nclient-1 `, "members -status=failed")
	server.fails(1, "client-9", "force-leave", "client-9")
	server.prints("", "force-leave -prune", "client-1")
	server.await(`^Node .*\nserver-1 .*\n$`, "catalog nodes")
	server.fails(exitNoMatch, "", "members -status=failed")
}

func TestInfoKeepsTheKeysThatScriptsRead(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, client := terminal{t, c.Servers[0].URL}, terminal{t, c.Clients[0].URL}
	leader := fmt.Sprintf("%s:%d", c.Servers[0].Config.AdvertiseAddr, c.Servers[0].Config.ServerPort)
	section := func(name, line string) string { return `(?m)^` + name + `:\n(\t.*\n)*\t` + line + `$` }

	server.prints("Registered service: web\n", "services register -name=web")
	for _, pattern := range []string{
		section("agent", "services = 1"), section("agent", "checks = 0"), section("serf_lan", "members = 2"),
		section("consul", "server = true"), section("consul", "leader = true"), section("consul", "leader_addr = "+leader),
		section("raft", "state = Leader"), section("raft", `commit_index = [1-9]\d*`), section("raft", `last_log_index = [1-9]\d*`),
	} {
		server.await(pattern, "info")
	}
	client.await(section("consul", "server = false"), "info")
}

func TestServicesReachTheCatalogCommands(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: func(c *config.Config) { c.NodeMeta = map[string]string{"host": c.NodeName} }})
	here, there := terminal{t, c.Clients[0].URL}, terminal{t, c.Servers[0].URL}
	file := writeTempFile(t, "db.hcl", "service {\n name = \"db\"\n check { ttl = \"1h\" }\n check { ttl = \"2h\" }\n}")

	here.prints("Registered service: web\n", "services register -name=web -id=web-1 -port=80 -tag=v2 -tag=blue")
	here.prints("Registered service: db\n", "services register", file)
	there.await(`^consul *\ndb *\nweb +blue,v2\n$`, "catalog services -tags")
	there.await(`(?s)"service:db:1".*"service:db:2"`, "watch -type=checks -service=db")
	there.prints("db\nweb\n", "catalog services -node=client-1")
	there.prints("consul\n", "catalog services -node-meta=host=server-1")
	there.prints("dc1\n", "catalog datacenters")
	there.await(`^Node .*\nclient-1 .*\n$`, "catalog nodes -service=web")
	there.await(`^Node .*\nserver-1 .*host=server-1.*\nclient-1 `, "catalog nodes -detailed -near=_agent")
	there.fails(1, "dc2", "catalog nodes -datacenter=dc2")

	here.prints("Deregistered service: web-1\n", "services deregister -id=web-1")
	here.prints("Deregistered service: db\n", "services deregister", file)
	there.await(`^consul\n$`, "catalog services")
	here.fails(1, "web-1", "services deregister -id=web-1")
}

func TestMaintTakesInstancesOutAndPutsThemBack(t *testing.T) {
	t.Parallel()
	term := terminal{t, agenttest.Start(t, agenttest.Options{}).Servers[0].URL}
	const passing = "watch -type=service -service=web -passingonly"
	term.prints("Registered service: web\n", "services register -name=web")
	term.await(`"Service": "web"`, passing)

	term.prints("Service maintenance is now enabled for \"web\"\n", "maint -enable -service=web -reason=upgrade")
	term.await(`^\[\]\n$`, passing)
	term.prints("Node maintenance is now enabled\n", "maint -enable -reason=reboot")
	term.prints("Node:\n  Name:   server-1\n  Reason: reboot\n\nService:\n  ID:     web\n  Reason: upgrade\n\n", "maint")
	term.prints("Node maintenance is now disabled\n", "maint -disable")
	term.prints("Service maintenance is now disabled for \"web\"\n", "maint -disable -service=web")
	term.await(`"Service": "web"`, passing)
	term.fails(1, "db", "maint -enable -service=db")
}

func TestWatchRunsItsCommandOnEachChange(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("needs a POSIX shell")
	}
	term := terminal{t, agenttest.Start(t, agenttest.Options{}).Servers[0].URL}
	seen := filepath.Join(t.TempDir(), "seen")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	exited := make(chan int, 1)
	go func() {
		args := term.words("watch -type=services -shell=false", "sh", "-c", `cat >>"$0"`, seen)
		exited <- run(ctx, append([]string{"muster"}, args...), io.Discard, io.Discard)
	}()

	awaitFile(t, seen, `{"consul":[]}`)
	term.prints("Registered service: web\n", "services register -name=web -tag=v2")
	awaitFile(t, seen, `{"consul":[],"web":["v2"]}`)
	term.await(`"Node": "server-1"`, "watch -type=nodes")
	cancel()
	if code := <-exited; code != 0 {
		t.Errorf("a stopped watch exited with %d", code)
	}
}

func TestSyncNamesWhatADeletedTokenHoldsUp(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1, ACL: true})
	term, acls := terminal{t, c.Clients[0].URL}, c.Servers[0].Client.ACL()
	admin := "-token-file=" + writeTempFile(t, "token", agenttest.ManagementToken+"\n")
	token, err := acls.CreateToken(t.Context(), api.ACLToken{ServiceIdentities: []api.ACLServiceIdentity{{ServiceName: "web"}}})
	if err != nil {
		t.Fatal(err)
	}

	term.fails(1, "Permission denied", "services register -name=web")
	term.prints("Registered service: web\n", "services register -name=web -token="+token.SecretID)
	term.await(`service +web +synced`, "sync -all", admin)

	// With the service gone from the catalog, the agent needs its token again.
	if err := acls.DeleteToken(t.Context(), token.AccessorID); err != nil {
		t.Fatal(err)
	}
	c.Clients[0].Stop()
	if err := c.Servers[0].Client.Catalog().Deregister(t.Context(), api.CatalogDeregistration{Node: "client-1", ServiceID: "web"}); err != nil {
		t.Fatal(err)
	}
	c.Clients[0].Start()
	term.await(`(?s)1 refused.*service +web +refused .*ACL not found`, "sync", admin)

	term.prints("Registered service: web\n", "services register -name=web", admin)
	term.await(`0 pending, 0 refused`, "sync", admin)
}

func TestValidate(t *testing.T) {
	t.Parallel()
	const valid = "Configuration is valid!\n"
	service := writeTempFile(t, "web.json", `{"service": {"name": "web", "check": {"ttl": "10s"}}}`)
	expectOutput(t, valid, "validate", service)
	expectOutput(t, valid, "validate", filepath.Dir(service), writeTempFile(t, "server.hcl", "server = true\ndata_dir = \"/nowhere\""))
	expectOutput(t, valid, "validate", "-config-format=hcl", writeTempFile(t, "agent.conf", "server = true"))
	expectOutput(t, "", "validate", "-quiet", service)

	if stdout, stderr, _ := runMuster(t, "validate", writeTempFile(t, "dns.hcl", "ports { dns = 53 }")); stdout != valid || !strings.Contains(stderr, "DNS") {
		t.Errorf("a key that does not apply gave %q, %q", stdout, stderr)
	}
	expectFailure(t, 1, "at least one", "validate")
	expectFailure(t, 1, "missing.hcl", "validate", filepath.Join(t.TempDir(), "missing.hcl"))
	for content, words := range map[string]string{
		"\nretry_jion = []": `bad.hcl:2: unknown key "retry_jion"`,
		`service { name = "web", check { tcp = "127.0.0.1:1" } }`:   "Interval",
		`check { name = "disk", args = ["true"], interval = "1s" }`: "enable_local_script_checks",
		`check { name = "disk", ttl = "1s", service_id = "gone" }`:  `service ID "gone"`,
		`cert_file = "/no/such.pem", key_file = "/no/such.key"`:     "/no/such.pem",
	} {
		expectFailure(t, 1, words, "validate", "-quiet", writeTempFile(t, "bad.hcl", content))
	}
}

func TestVersionNamesBothVersions(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"version"}, {"-version"}, {"version", "-format=json"}} {
		if stdout, _, code := runMuster(t, args...); code != 0 || !strings.Contains(stdout, version.Muster) || !strings.Contains(stdout, version.ConsulAPI) {
			t.Errorf("%q exited with %d and printed %q", args, code, stdout)
		}
	}
}
