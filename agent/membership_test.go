package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

func waitForNodes(t *testing.T, asked *agenttest.Node, want ...string) {
	t.Helper()
	agenttest.Eventually(t, fmt.Sprint("the catalog's nodes are ", want), func() bool {
		nodes, _, err := asked.Client.Catalog().Nodes(t.Context(), api.Query{})
		return err == nil && slices.EqualFunc(nodes, want, func(node api.Node, name string) bool { return node.Node == name })
	})
}

func waitForVoters(t *testing.T, asked *agenttest.Node, want int) {
	t.Helper()
	agenttest.Eventually(t, fmt.Sprint("there are ", want, " voters"), func() bool {
		peers, err := asked.Client.Status().Peers(t.Context(), api.Query{})
		return err == nil && len(peers) == want
	})
}

func TestFailedNodeReadsCriticalOnEveryRoute(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, node, ctx := c.Servers[0], c.Clients[0], t.Context()
	register(t, node, "web", "web", time.Hour)
	waitFor(t, server, "web", passing(api.Query{}), "web")
	node.Stop()
	waitFor(t, server, "web", passing(api.Query{}))

	health := server.Client.Health()
	byService, _, err := health.Checks(ctx, "web", api.Query{})
	must(t, err)
	byNode, _, err := health.Node(ctx, "client-1", api.Query{})
	must(t, err)
	critical, _, err := health.State(ctx, api.StatusCritical, api.Query{})
	must(t, err)
	all := slices.Concat(byService, byNode, critical)
	if len(all) != 5 || slices.ContainsFunc(all, func(check api.HealthCheck) bool { return check.Status != api.StatusCritical }) {
		t.Errorf("want the service's check, then both checks twice, all critical: %+v", all)
	}

	node.Start()
	waitFor(t, server, "web", passing(api.Query{}), "web")
	node.Stop()
	waitFor(t, server, "web", passing(api.Query{}))
	must(t, server.Client.Agent().ForceLeave(ctx, "client-1", true))
	waitForNodes(t, server, "server-1")
}

func TestReturningClientHealsByItself(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change   func(*agenttest.Node) error
		node     string
		services []string
	}{
		"on a new address":   {func(n *agenttest.Node) error { n.Move(); return nil }, "client-1", []string{"new", "old"}},
		"under a new name":   {func(n *agenttest.Node) error { n.Config.NodeName = "renamed"; return nil }, "renamed", []string{"new", "old"}},
		"with an empty disk": {func(n *agenttest.Node) error { return os.RemoveAll(n.Config.DataDir) }, "client-1", []string{"new"}},
		"with no retry_join": {func(n *agenttest.Node) error { n.Config.RetryJoin = nil; return nil }, "client-1", []string{"new", "old"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := agenttest.Start(t, agenttest.Options{Clients: 1})
			server, node := c.Servers[0], c.Clients[0]
			register(t, node, "web", "old", time.Hour)
			waitFor(t, server, "web", passing(api.Query{}), "old")
			node.Stop()
			must(t, test.change(node))
			node.Start()
			register(t, node, "web", "new", time.Hour)

			node.WaitJoined()
			waitFor(t, server, "web", passing(api.Query{}), test.services...)
			waitForNodes(t, server, test.node, "server-1")
			agenttest.Eventually(t, "gossip has it alive where it is now", func() bool {
				return slices.ContainsFunc(server.Agent.Members(), func(m api.Member) bool {
					return m.Name == test.node && m.Status == api.MemberAlive && m.Port == node.Config.SerfPort && m.Tags["id"] == node.Agent.Self().Config.NodeID
				})
			})
		})
	}
}

func TestOtherDatacenterIsNotMerged(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{})
	stranger := c.Add(false)
	stranger.Config.Datacenter, stranger.Config.RetryJoin = "dc2", nil
	stranger.Start()
	err := stranger.Client.Agent().Join(t.Context(), c.Servers[0].GossipAddress())
	if err == nil || !strings.Contains(err.Error(), `is in datacenter "dc1", not "dc2"`) {
		t.Errorf("join gave %v, want an error that names both datacenters", err)
	}
	if ours, theirs := c.Servers[0].Agent.Members(), stranger.Agent.Members(); len(ours) != 1 || len(theirs) != 1 {
		t.Errorf("the pools merged: %v and %v", ours, theirs)
	}
}

func awaitSnapshot(t *testing.T, server *agenttest.Node) {
	t.Helper()
	agenttest.Eventually(t, "the log is compacted", func() bool {
		snapshots, err := filepath.Glob(filepath.Join(server.Config.DataDir, "raft", "snapshots", "*[0-9]"))
		return err == nil && len(snapshots) > 0
	})
}

func TestAFewLargeEntriesBringOnASnapshot(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Options{Servers: 1}).Servers[0]
	for n := range 80 {
		must(t, server.Client.Catalog().Register(t.Context(), api.CatalogRegistration{
			Node: "db", Address: "192.0.2.1", Check: &api.HealthCheck{CheckID: "disk", Name: "disk", Output: strings.Repeat("x", 60_000+n)},
		}))
	}
	awaitSnapshot(t, server)
}

func TestServersComeAndGo(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1, Configure: func(c *config.Config) {
		c.Raft.SnapshotInterval, c.Raft.SnapshotThreshold, c.Raft.TrailingLogs = 50*time.Millisecond, 1, 1
	}})
	node := c.Clients[0]
	register(t, node, "web", "web", time.Hour)
	waitFor(t, node, "web", passing(api.Query{}), "web")
	for _, server := range c.Servers {
		awaitSnapshot(t, server)
	}

	// A dead server stays while it has no replacement, which gets the catalog from a snapshot.
	dead := c.Followers()[0]
	dead.Stop()
	replacement := c.Add(true)
	replacement.Start()
	agenttest.Eventually(t, "the replacement has taken the dead server's place", func() bool {
		peers, err := node.Client.Status().Peers(t.Context(), api.Query{})
		has := func(n *agenttest.Node) bool {
			return slices.Contains(peers, fmt.Sprintf("%s:%d", n.Config.AdvertiseAddr, n.Config.ServerPort))
		}
		if err == nil && len(peers) < 3 {
			t.Fatalf("the voters fell to %v", peers)
		}
		return has(replacement) && !has(dead)
	})

	leader := c.Leader()
	must(t, leader.Client.Agent().Leave(t.Context()))
	<-leader.Agent.Done()
	leader.Stop()
	waitForVoters(t, node, 2)
	for _, server := range c.Servers {
		if server.Agent != nil {
			server.Stop()
			server.Start()
		}
	}
	waitFor(t, replacement, "web", passing(api.Query{Consistent: true}), "web")
}

func TestClientThatLeftCanReturn(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, node := c.Servers[0], c.Clients[0]
	register(t, node, "web", "web", time.Hour)
	waitFor(t, server, "web", api.Query{}, "web")
	must(t, node.Agent.Leave(t.Context()))
	if ids, err := instances(t, server, "web", api.Query{}); err != nil || len(ids) > 0 {
		t.Errorf("after the leave: %v, %v", ids, err)
	}
	node.Stop()
	node.Start()
	waitFor(t, server, "web", passing(api.Query{}), "web")
	agenttest.Eventually(t, "gossip has it alive", func() bool {
		return !slices.ContainsFunc(server.Agent.Members(), func(m api.Member) bool { return m.Status != api.MemberAlive })
	})
}
