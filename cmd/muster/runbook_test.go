package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

// These tests follow the procedures in docs/operations.md.

func configured(services ...api.ServiceRegistration) (list []config.Service) {
	for _, service := range services {
		list = append(list, config.Service{Registration: service})
	}
	return list
}

func raftAddress(server *agenttest.Node) string {
	return fmt.Sprintf("%s:%d", server.Config.AdvertiseAddr, server.Config.ServerPort)
}

func TestRunbookReplaceAServer(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1, Configure: func(c *config.Config) { c.Autopilot.CleanupDeadServers = false }})
	term := terminal{t, c.Clients[0].URL}
	term.await(`Healthy: true. Voters that may still fail: 1`, "operator autopilot health")
	followers := c.Followers()
	dead, alive := followers[0], followers[1]
	dead.Stop()
	agenttest.Eventually(t, "the dead server shows", func() bool {
		stdout, _, code := runMuster(t, term.words("operator autopilot health")...)
		return code == exitNoMatch && strings.Contains(stdout, "may still fail: 0")
	})
	term.fails(exitFailure, "would lose quorum", "operator raft remove-peer", "-address="+raftAddress(alive))

	replacement := c.Add(true)
	replacement.Config.Autopilot.CleanupDeadServers = false
	replacement.Start()
	term.await(`\nserver-4 +\S+ +\S+ +follower +true`, "operator raft list-peers")
	term.prints(fmt.Sprintf("Removed peer %q\n", raftAddress(dead)), "operator raft remove-peer", "-address="+raftAddress(dead))
	term.await(`Healthy: true. Voters that may still fail: 1`, "operator autopilot health")
	term.prints("Success\n", "operator raft transfer-leader -id=server-4")
	term.await(`\nserver-4 +\S+ +\S+ +leader `, "operator raft list-peers")
}

func TestRunbookRestoreASnapshot(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1})
	node, ctx, file := c.Clients[0], t.Context(), filepath.Join(t.TempDir(), "backup.snap")
	term := terminal{t, node.URL}
	external := func(id string) {
		succeed(t, node.Client.Catalog().Register(ctx, api.CatalogRegistration{Node: "outside", Address: "192.0.2.1", Service: &api.AgentService{Service: "web", ID: id}}))
	}
	external("saved")
	succeed(t, node.Client.Agent().RegisterService(ctx, passingTTL("web", "gone-since", time.Hour)))
	term.await(`web +2 `, "health")
	term.prints("Drained web/saved on outside\n", "drain", "web/saved")
	term.await(`^Saved and verified snapshot to index \d+\n$`, "snapshot save", file)
	if stdout, _, _ := runMuster(t, "snapshot", "inspect", "-format=json", file); !strings.Contains(stdout, `"Nodes": 5`) || !strings.Contains(stdout, `"Drains": 1`) {
		t.Errorf("inspect printed %s", stdout)
	}

	external("lost")
	succeed(t, node.Client.Agent().DeregisterService(ctx, "gone-since"))
	succeed(t, node.Client.Agent().RegisterService(ctx, passingTTL("web", "new-since", time.Hour)))
	const before = `^ID .*\nnew-since .*\nlost .*\nsaved .*\n$`
	term.await(before, "health", "web")

	archive, err := os.ReadFile(file)
	succeed(t, err)
	for _, damaged := range [][]byte{archive[:len(archive)-1], slices.Concat(archive[:100], []byte{^archive[100]}, archive[101:]), nil} {
		if err := node.Client.Operator().RestoreSnapshot(ctx, bytes.NewReader(damaged)); api.StatusCode(err) != http.StatusBadRequest {
			t.Errorf("a damaged snapshot gave %v", err)
		}
		succeed(t, os.WriteFile(file+".bad", damaged, 0o600))
		term.fails(exitFailure, "damaged", "snapshot restore", file+".bad")
	}
	term.await(before, "health", "web")

	term.prints("Restored snapshot\n", "snapshot restore", file)
	const after = `^ID .*\nnew-since .* passing\nsaved .* critical +_drain:saved .*\n$`
	term.await(after, "health", "web")
	for _, server := range c.Servers {
		server.Stop()
	}
	for _, server := range c.Servers {
		server.Start()
	}
	term.await(after, "health", "web")
}

func TestRunbookRecoverQuorum(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1})
	node, survivor := c.Clients[0], c.Leader()
	term := terminal{t, node.URL}
	succeed(t, node.Client.Catalog().Register(t.Context(), api.CatalogRegistration{Node: "outside", Address: "192.0.2.1", Service: &api.AgentService{Service: "db"}}))
	for _, server := range c.Followers() {
		server.Stop()
	}
	agenttest.Eventually(t, "the agent is not ready", func() bool {
		err := node.Client.Agent().Ready(t.Context())
		return api.StatusCode(err) == http.StatusServiceUnavailable && strings.Contains(err.Error(), "No cluster leader")
	})
	succeed(t, node.Client.Agent().RegisterService(t.Context(), passingTTL("web", "web", time.Hour)))
	term.await(`(?s)follower.*follower.*follower`, "operator raft list-peers")
	term.await(`The servers have no leader`, "why", "db")

	survivor.Stop()
	id, err := os.ReadFile(filepath.Join(survivor.Config.DataDir, "node-id"))
	succeed(t, err)
	peers := filepath.Join(survivor.Config.DataDir, "raft", "peers.json")
	succeed(t, os.WriteFile(peers, []byte(`[{"id": "`+string(id)+`", "address": "no-port"}]`), 0o600))
	if err := survivor.TryStart(); err == nil || !strings.Contains(err.Error(), peers) || !strings.Contains(err.Error(), "no-port") {
		t.Fatalf("a bad peers.json gave %v", err)
	}
	succeed(t, os.WriteFile(peers, fmt.Appendf(nil, "\ufeff[{\"id\": %q, \"address\": %q, \"non_voter\": false}]\r\n", id, raftAddress(survivor)), 0o600))
	survivor.Start()
	term.await(`\ndb +1 +0 +0\nweb +1 +0 +0\n`, "health")
	succeed(t, node.Client.Agent().Ready(t.Context()))
	if _, err := os.Stat(peers); err == nil {
		t.Error("peers.json is still there, and would be applied again")
	}
}

func TestRunbookRollingRestart(t *testing.T) {
	// Not parallel: a false alarm is only ruled out while servers get to answer each other in time.
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1})
	node := c.Clients[0]
	term := terminal{t, node.URL}
	succeed(t, node.Client.Agent().RegisterService(t.Context(), passingTTL("web", "web", 3*time.Second)))
	term.await(`web +1 `, "health")

	loading, stopLoad := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stopLoad()
	repeat := func(step func(n int) error) {
		load.Go(func() {
			for n := 0; loading.Err() == nil; n++ {
				if err := step(n); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	var acknowledged []string
	repeat(func(int) error { return node.Client.Agent().Pass(t.Context(), "service:web", "") })
	repeat(func(n int) error {
		synced, written := fmt.Sprint("synced-", n), fmt.Sprint("written-", n)
		// A write that a stopping server was relaying is told that its outcome is unknown.
		if node.Client.Catalog().Register(t.Context(), api.CatalogRegistration{
			Node: "outside", Address: "192.0.2.1", Service: &api.AgentService{Service: "job", ID: written},
		}) == nil {
			acknowledged = append(acknowledged, written)
		}
		acknowledged = append(acknowledged, synced)
		return node.Client.Agent().RegisterService(t.Context(), api.ServiceRegistration{Name: "job", ID: synced})
	})
	repeat(func(int) error {
		entries, _, err := node.Client.Health().Service(t.Context(), "web", api.Query{Passing: true})
		if err == nil && len(entries) == 0 {
			return fmt.Errorf("a false alarm at %v", time.Now())
		}
		return err
	})

	for _, server := range append([]*agenttest.Node{c.Leader()}, c.Followers()...) {
		term.await(`Healthy: true. Voters that may still fail: 1`, "operator autopilot health")
		server.Stop()
		server.Start()
		agenttest.Eventually(t, "the server is ready", func() bool { return server.Client.Agent().Ready(t.Context()) == nil })
	}
	stopLoad()
	load.Wait()
	agenttest.Eventually(t, "every acknowledged write is there", func() bool {
		entries, _, err := node.Client.Health().Service(t.Context(), "job", api.Query{})
		listed := map[string]bool{}
		for _, entry := range entries {
			listed[entry.Service.ID] = true
		}
		return err == nil && !slices.ContainsFunc(acknowledged, func(id string) bool { return !listed[id] })
	})
}
