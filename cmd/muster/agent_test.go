//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

// asMuster, if set in its environment, makes the test binary the muster command.
const asMuster = "MUSTER_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asMuster) != "" {
		main()
	}
	goleak.VerifyTestMain(m,
		// The tests' own HTTP clients keep idle connections.
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
		// memberlist does not interrupt a probe at shutdown, and one of a dead node takes seconds to time out.
		goleak.IgnoreAnyFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"))
}

// agentProcess is `muster agent` as a child process.
type agentProcess struct {
	terminal
	name, dataDir, configDir, output string
	flags                            []string
	agent                            api.Agent
	process                          *exec.Cmd
	stderr                           *strings.Builder
}

// newAgentProcess describes a node of c that has not been started. Later flags override earlier ones.
func newAgentProcess(t *testing.T, c *agenttest.Cluster, flags ...string) *agentProcess {
	t.Helper()
	place := c.Add(false).Config
	http := place.HTTPAddrs[0].TCP
	p := &agentProcess{terminal: terminal{t, "http://" + http.String()}, name: place.NodeName, dataDir: place.DataDir, configDir: t.TempDir()}
	p.flags = append([]string{
		"-node=" + p.name, "-config-dir=" + p.configDir, fmt.Sprint("-bind=", place.BindAddr), fmt.Sprint("-client=", http.Addr()),
		fmt.Sprint("-http-port=", http.Port()), fmt.Sprint("-serf-lan-port=", place.SerfPort), fmt.Sprint("-server-port=", place.ServerPort),
	}, flags...)
	if !slices.Contains(flags, "-dev") {
		p.flags = append(p.flags, "-data-dir="+p.dataDir, "-retry-join="+c.Servers[0].GossipAddress())
	}
	client, err := api.New(api.Config{Address: p.address})
	p.must(err)
	p.agent = client.Agent()
	return p
}

func (p *agentProcess) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *agentProcess) configure(hcl string) {
	p.t.Helper()
	p.must(os.WriteFile(filepath.Join(p.configDir, "agent.hcl"), []byte(hcl), 0o600))
}

// spawn starts the process, with its log in the file p.output.
func (p *agentProcess) spawn(flags ...string) {
	t := p.t
	t.Helper()
	self, err := os.Executable()
	p.must(err)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	p.must(err)
	process := exec.CommandContext(t.Context(), self, slices.Concat([]string{"agent"}, p.flags, flags)...)
	// A killed -dev agent leaves its temporary directory behind.
	process.Env = append(os.Environ(), asMuster+"=1", "GORACE=atexit_sleep_ms=0", "TMPDIR="+t.TempDir())
	stderr := new(strings.Builder)
	process.Stdout, process.Stderr = output, stderr
	p.must(process.Start())
	p.must(output.Close())
	p.process, p.output, p.stderr = process, output.Name(), stderr
	t.Cleanup(func() {
		_ = process.Wait() // it was killed as the test ended, unless it has been waited for
		if text, err := os.ReadFile(output.Name()); t.Failed() {
			t.Logf("the output of %s (%v):\n%s%s", p.name, err, text, stderr)
		}
	})
}

// start returns once the agent is in the catalog.
func (p *agentProcess) start() {
	p.t.Helper()
	p.spawn()
	p.await(`\n`+p.name+` `, "catalog nodes")
}

// wait returns the exit code, and what the process wrote to standard error.
func (p *agentProcess) wait() (int, string) {
	p.t.Helper()
	process := p.process
	defer time.AfterFunc(time.Minute, func() { _ = process.Process.Signal(syscall.SIGQUIT) }).Stop() // shows where it hangs
	_ = process.Wait()                                                                               // the exit code says as much
	return process.ProcessState.ExitCode(), p.stderr.String()
}

func (p *agentProcess) stopsCleanlyOn(signal syscall.Signal) {
	p.t.Helper()
	p.must(p.process.Process.Signal(signal))
	if code, stderr := p.wait(); code != 0 || stderr != "" {
		p.t.Fatalf("on %v the agent exited with %d, %q", signal, code, stderr)
	}
	awaitFile(p.t, p.output, "agent stopped")
}

func (p *agentProcess) refusesToStart(words string, flags ...string) {
	p.t.Helper()
	p.spawn(flags...)
	if code, stderr := p.wait(); code != 1 || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, words) {
		p.t.Errorf("with %q the agent exited with %d and wrote %q; want 1 and one line with %q", flags, code, stderr, words)
	}
}

func (p *agentProcess) check(id string) api.AgentCheck {
	p.t.Helper()
	checks, err := p.agent.Checks(p.t.Context(), api.Query{})
	p.must(err)
	return checks[id]
}

func TestDevAgentServesAndKeepsItsFiles(t *testing.T) {
	t.Parallel()
	pidFile, logFile := filepath.Join(t.TempDir(), "muster.pid"), filepath.Join(t.TempDir(), "agent.log")
	p := newAgentProcess(t, agenttest.Start(t, agenttest.Options{}), "-dev", "-pid-file="+pidFile, "-log-file="+logFile, "-log-json")
	p.start()
	p.prints("Registered service: web\n", "services register -name=web")
	p.await(`^consul\nweb\n$`, "catalog services")
	awaitFile(t, pidFile, strconv.Itoa(p.process.Process.Pid))

	p.stopsCleanlyOn(syscall.SIGINT)
	awaitFile(t, logFile, `"msg":"agent stopped"`)
	if _, err := os.Stat(pidFile); !os.IsNotExist(err) {
		t.Errorf("the PID file outlives the agent: %v", err)
	}
}

func TestSignalLeavesTheClusterOrNot(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		signal      syscall.Signal
		hcl, status string
	}{
		"client on SIGTERM":       {syscall.SIGTERM, "server = false", "left"},
		"client on SIGINT":        {syscall.SIGINT, "server = false", "left"},
		"client that stays, TERM": {syscall.SIGTERM, "leave_on_terminate = false", "failed"},
		"client that stays, INT":  {syscall.SIGINT, "skip_leave_on_interrupt = true", "failed"},
		"server on SIGTERM":       {syscall.SIGTERM, "server = true", "failed"},
		"server on SIGINT":        {syscall.SIGINT, "server = true", "failed"},
		"server that leaves":      {syscall.SIGTERM, "server = true, leave_on_terminate = true", "left"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Two servers keep their quorum when a third stops.
			c := agenttest.Start(t, agenttest.Options{Servers: 2, Configure: func(c *config.Config) { c.Autopilot.CleanupDeadServers = false }})
			p, server := newAgentProcess(t, c, "-hcl="+test.hcl), terminal{t, c.Servers[0].URL}
			p.start()
			p.stopsCleanlyOn(test.signal)
			server.await(`\n`+p.name+` `, "members -status="+test.status)
			if test.status == "left" {
				server.await(`^Node .*\n(server-\d .*\n){2}$`, "catalog nodes")
			} else {
				server.await(`"Node": "`+p.name+`"`, "watch -type=checks -state=critical")
			}
		})
	}
}

func TestLeaveEndsTheProcess(t *testing.T) {
	t.Parallel()
	p := newAgentProcess(t, agenttest.Start(t, agenttest.Options{}))
	p.start()
	p.prints("Graceful leave complete\n", "leave")
	if code, _ := p.wait(); code != 0 {
		t.Errorf("the agent exited with %d", code)
	}
}

func TestReloadKeepsStatusAndABadFileChangesNothing(t *testing.T) {
	t.Parallel()
	const web = `service { name = "web", check { ttl = "1h" } }` + "\n"
	p := newAgentProcess(t, agenttest.Start(t, agenttest.Options{}))
	p.configure(web + `service { name = "old" }`)
	p.start()
	p.must(p.agent.Pass(t.Context(), "service:web", "fine"))
	before := p.check("service:web")

	p.configure(web + `service { name = "new" }` + "\n" + `node_meta { rack = "r2" }`)
	p.must(p.process.Process.Signal(syscall.SIGHUP))
	p.await(`^new\nweb\n$`, "catalog services -node-meta=rack=r2")

	p.configure(`service { name = "other" }` + "\n" + `service { name = "bad", check { tcp = "127.0.0.1:1" } }`)
	p.must(p.process.Process.Signal(syscall.SIGHUP))
	awaitFile(t, p.output, "nothing has changed")
	p.configure(`service { name = "cut off`)
	p.fails(1, "agent.hcl:1", "reload")
	if services, err := p.agent.Services(t.Context(), api.Query{}); len(services) != 2 || services["new"].ID == "" {
		t.Errorf("after bad files the agent has %v, %v", services, err)
	}

	p.configure(web)
	p.prints("Configuration reload triggered\n", "reload")
	p.await(`^consul\nweb\n$`, "catalog services")
	after := p.check("service:web")
	// Each answer converts the deadline to the wall clock anew.
	if after.Status != api.StatusPassing || after.Output != "fine" || after.ExpiresAt.Sub(before.ExpiresAt).Abs() > 10*time.Millisecond {
		t.Errorf("reloads turned %+v into %+v", before, after)
	}

	p.configure(web + `node_ttl = "7s"`)
	p.must(p.process.Process.Signal(syscall.SIGHUP))
	awaitFile(t, p.output, "keys=node_ttl")
	p.prints("Configuration reload triggered\nThese keys have changed, and take effect only after a restart: node_ttl\n", "reload")
}

func TestKilledAgentReturnsWithWhatWasLeftOfEachTTL(t *testing.T) {
	t.Parallel()
	const short = 2 * time.Second
	p := newAgentProcess(t, agenttest.Start(t, agenttest.Options{}))
	p.start()
	for name, ttl := range map[string]time.Duration{"short": short, "long": time.Hour} {
		p.must(p.agent.RegisterService(t.Context(), api.ServiceRegistration{Name: name, Check: &api.CheckRegistration{TTL: api.Duration(ttl)}}))
	}
	p.must(p.agent.Warn(t.Context(), "service:long", "disk at 91%"))
	before := p.check("service:long")
	p.must(p.agent.Pass(t.Context(), "service:short", ""))
	p.must(p.process.Process.Kill())
	p.wait()
	time.Sleep(short)

	p.spawn()
	var first map[string]api.AgentCheck
	agenttest.Eventually(t, "the agent answers", func() bool {
		var err error
		first, err = p.agent.Checks(t.Context(), api.Query{})
		return err == nil
	})
	if got := first["service:short"]; got.Status != api.StatusCritical {
		t.Errorf("the expired check is %+v", got)
	}
	if got := first["service:long"]; got.Status != api.StatusWarning || got.Output != before.Output || got.ExpiresAt.Sub(before.ExpiresAt).Abs() > short/2 {
		t.Errorf("the live check was %+v and is %+v", before, got)
	}
}

func TestFailureToStartIsOneLineThatNamesTheCause(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{})
	running, p := c.Servers[0].Config, newAgentProcess(t, c, "-server")
	taken := func(port uint16) string {
		return fmt.Sprintf("%s:%d: bind: address already in use", running.BindAddr, port)
	}
	bind, httpPort := fmt.Sprint("-bind=", running.BindAddr), running.HTTPAddrs[0].TCP.Port()

	p.refusesToStart("another process", "-data-dir="+running.DataDir)
	p.refusesToStart(taken(httpPort), fmt.Sprint("-client=", running.BindAddr), fmt.Sprint("-http-port=", httpPort))
	p.refusesToStart(taken(running.SerfPort), bind, fmt.Sprint("-serf-lan-port=", running.SerfPort))
	p.refusesToStart(taken(running.ServerPort), bind, fmt.Sprint("-server-port=", running.ServerPort))
	p.refusesToStart("log_file", "-log-file="+filepath.Join(t.TempDir(), "missing", "agent.log"))
	p.refusesToStart("encrypt", "-encrypt=not-a-key")
	p.configure("\nretry_jion = []")
	p.refusesToStart(`agent.hcl:2: unknown key "retry_jion"`)
}

func TestUnixSocketServesAgainAfterAKill(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "muster") //nolint:usetesting // t.TempDir's path can be too long for a socket
	p := newAgentProcess(t, agenttest.Start(t, agenttest.Options{}))
	p.must(err)
	t.Cleanup(func() { p.must(os.RemoveAll(dir)) })
	socket := filepath.Join(dir, "http.sock")
	p.address = "unix://" + socket
	p.configure(fmt.Sprintf("addresses { http = %q }\nunix_sockets { mode = \"0660\" }", p.address))

	p.start()
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	p.must(p.process.Process.Kill())
	p.wait()
	p.start()
}

func TestWatchesInTheConfigurationRunAndReload(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{})
	p, server := newAgentProcess(t, c), terminal{t, c.Servers[0].URL}
	watch := func(service string) (seen string) {
		seen = filepath.Join(t.TempDir(), service)
		p.configure(fmt.Sprintf(`watches = [{ type = "service", service = %q, args = ["sh", "-c", "cat >>\"$0\"", %q] }]`, service, seen))
		return seen
	}

	seen := watch("web")
	p.start()
	awaitFile(t, seen, "[]")
	server.prints("Registered service: web\n", "services register -name=web -id=web-1")
	awaitFile(t, seen, `"ID":"web-1"`)

	seen = watch("consul")
	p.prints("Configuration reload triggered\n", "reload")
	awaitFile(t, seen, `"Service":"consul"`)
	p.stopsCleanlyOn(syscall.SIGTERM)
}

func TestAgentJoinsThroughACommandAndItsLogCanBeFollowed(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{})
	p := newAgentProcess(t, c)
	p.flags[len(p.flags)-1] = "-retry-join=exec=echo " + c.Servers[0].GossipAddress()
	p.start()

	path := filepath.Join(t.TempDir(), "followed")
	followed, err := os.Create(path)
	p.must(err)
	defer func() { p.must(followed.Close()) }()
	exited := make(chan int, 1)
	go func() {
		exited <- run(t.Context(), append([]string{"muster"}, p.words("monitor -log-level=debug -log-json")...), followed, followed)
	}()
	awaitFile(t, path, `"msg":"a monitor follows the log"`)
	p.prints("Configuration reload triggered\n", "reload")
	awaitFile(t, path, "reloaded")
	p.stopsCleanlyOn(syscall.SIGTERM)
	if code := <-exited; code != exitFailure {
		t.Errorf("monitor exited with %d when the agent stopped", code)
	}
}
