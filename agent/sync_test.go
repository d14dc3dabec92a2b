package agent_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

func TestBacklogArrivesInFewBoundedEntries(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{})
	server, client := c.Servers[0], c.Add(false)
	for n := range 1000 {
		client.Config.Services = append(client.Config.Services, config.Service{Registration: definition("job", fmt.Sprint("job-", n), time.Hour)})
	}
	before := raftEntries(t, server)
	client.Start()
	agenttest.Eventually(t, "all are listed", func() bool {
		ids, err := instances(t, server, "job", passing(api.Query{}))
		return err == nil && len(ids) == 1000
	})
	if entries := raftEntries(t, server) - before; entries != 4 {
		t.Errorf("a node and 1,000 services took %d Raft entries, want 4 of up to 256 items", entries)
	}
}

func TestRevokedTokenHoldsUpNothingAndPinsNothing(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{ACL: true, Clients: 1})
	server, node, ctx := c.Servers[0], c.Clients[0], t.Context()
	doomed := newToken(t, server, "doomed", `service_prefix "" { policy = "write" }`)
	for _, id := range []string{"dying", "recovering", "leaving"} {
		must(t, clientWith(t, node, doomed.SecretID).Agent().RegisterService(ctx, definition("old", id, time.Hour)))
	}
	must(t, node.Client.Agent().Fail(ctx, "service:recovering", ""))
	agenttest.Eventually(t, "all is synced", func() bool { return syncItems(t, node)["service:recovering"].State == api.SyncSynced })
	waitFor(t, server, "old", passing(api.Query{}), "dying", "leaving")

	must(t, server.Client.ACL().DeleteToken(ctx, doomed.AccessorID))
	must(t, node.Client.Agent().Pass(ctx, "service:recovering", ""))
	must(t, node.Client.Agent().Fail(ctx, "service:dying", "disk on fire"))
	must(t, node.Client.Agent().DeregisterService(ctx, "leaving"))
	register(t, node, "new", "new", time.Hour)

	waitFor(t, server, "new", passing(api.Query{}), "new")
	waitFor(t, server, "old", api.Query{}, "dying", "recovering")
	waitFor(t, server, "old", passing(api.Query{}))
	agenttest.Eventually(t, "the refusal is explained", func() bool {
		items := syncItems(t, node)
		stuck := items["service:recovering"]
		return stuck.State == api.SyncRefused && strings.Contains(stuck.Error, "ACL not found") && stuck.Attempts >= 2 &&
			items["service:dying"].State == api.SyncSynced
	})
	if n := strings.Count(node.Log(), `refused an item" kind=check id=service:recovering`); n != 1 {
		t.Errorf("the refusal was logged %d times, want once", n)
	}
}

func TestNodeWithNoTokenStillServesItsServices(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{ACL: true})
	node := c.Add(false)
	node.Config.ACL.Tokens, node.Config.NodeMeta = config.Tokens{}, map[string]string{"rack": "r1"}
	node.Start()
	node.WaitJoined()
	register(t, node, "web", "web", time.Hour)
	waitFor(t, c.Servers[0], "web", passing(api.Query{}), "web")
	waitFor(t, c.Servers[0], "web", api.Query{NodeMeta: node.Config.NodeMeta})
	if item := syncItems(t, node)[node.Config.NodeName]; !strings.Contains(item.Error, "node:write") {
		t.Errorf("the node's sync status is %+v, want a refusal for node:write", item)
	}

	must(t, node.Client.Agent().SetToken(t.Context(), api.TokenAgent, agenttest.ManagementToken))
	waitFor(t, c.Servers[0], "web", api.Query{NodeMeta: node.Config.NodeMeta}, "web")
}

func TestWipedCatalogIsRefilled(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, node := c.Servers[0], c.Clients[0]
	register(t, node, "web", "web", time.Hour)
	waitFor(t, node, "web", passing(api.Query{Stale: true}), "web")

	server.Stop()
	must(t, os.RemoveAll(server.Config.DataDir))
	server.Start()
	waitFor(t, server, "web", passing(api.Query{}), "web")
	register(t, node, "web", "web-2", time.Hour)
	waitFor(t, node, "web", passing(api.Query{Stale: true}), "web", "web-2")
}

func TestCatalogFromABackupIsBroughtUpToDate(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	server, node, backup := c.Servers[0], c.Clients[0], t.TempDir()
	register(t, node, "web", "old", time.Hour)
	waitFor(t, server, "web", api.Query{}, "old")
	server.Stop()
	must(t, os.CopyFS(backup, os.DirFS(server.Config.DataDir)))

	server.Start()
	must(t, node.Client.Agent().DeregisterService(t.Context(), "old"))
	for n := range 20 {
		register(t, node, "web", fmt.Sprint("passing-by-", n), 0)
		waitFor(t, node, "web", api.Query{}, fmt.Sprint("passing-by-", n))
		must(t, node.Client.Agent().DeregisterService(t.Context(), fmt.Sprint("passing-by-", n)))
	}
	register(t, node, "web", "new", time.Hour)
	waitFor(t, node, "web", api.Query{}, "new")

	server.Stop()
	server.Config.DataDir = backup
	server.Start()
	waitFor(t, server, "web", passing(api.Query{}), "new")
	// The agent's view is from an index that the restored catalog will not reach for a long time.
	register(t, node, "web", "newer", time.Hour)
	waitFor(t, node, "web", passing(api.Query{}), "new", "newer")
}
