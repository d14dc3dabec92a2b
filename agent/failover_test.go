package agent_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func TestBadFirstAddressesHoldUpNoJoin(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{})
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { must(t, silent.Close()) }()
	refusing := c.Add(false)

	node := c.Add(false)
	// The name has an empty label, so it fails without a question to any name server.
	node.Config.RetryJoin = append([]string{silent.Addr().String(), refusing.GossipAddress(), "no..such.name"}, node.Config.RetryJoin...)
	node.Start()
	node.WaitJoined()
	if strings.Contains(node.Log(), "cannot join "+silent.Addr().String()) {
		t.Error("the node joined only after the silent address had timed out")
	}
}

func TestReadsAndWritesGoRoundEachHungServer(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1})
	node := c.Clients[0]
	for _, hung := range c.Servers {
		// Only this agent is cut off, so with the leader it is a follower that must relay.
		c.Cut(node, hung)
		name := hung.Config.NodeName
		register(t, node, name, "synced", 0)
		waitFor(t, node, name, api.Query{Consistent: true}, "synced")
		must(t, node.Client.Catalog().Register(t.Context(), api.CatalogRegistration{
			Node: "external", Address: "192.0.2.1", Service: &api.AgentService{Service: name, ID: "written"},
		}))
		if ids, err := instances(t, node, name, api.Query{}); err != nil || len(ids) != 2 {
			t.Errorf("with %s hung, a read after the write gave %v, %v", name, ids, err)
		}
		c.Heal()
	}
}

func TestWatchAndSyncRideOutElectionsAndRestarts(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 2})
	owner, reader := c.Clients[0], c.Clients[1]
	register(t, owner, "web", "first", time.Hour)
	waitFor(t, reader, "web", passing(api.Query{}), "first")
	seenAll := watchUntil(t, reader, "web", func(ids []string) bool {
		if !slices.Contains(ids, "first") {
			t.Errorf("the watch lost an instance: %v", ids)
		}
		return len(ids) == 3
	})

	c.Isolate(c.Leader())
	register(t, owner, "web", "second", time.Hour)
	waitFor(t, reader, "web", passing(api.Query{}), "first", "second")
	for _, server := range c.Servers {
		server.Stop()
	}
	c.Heal()
	register(t, owner, "web", "third", time.Hour)
	for _, server := range c.Servers {
		server.Start()
	}
	seenAll()
}

func TestServersReturnOnNewAddresses(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3})
	// The client's list stands for names that resolve first to the old addresses, then to the new.
	node, moved := c.Add(false), []*agenttest.Node{c.Add(false), c.Add(false), c.Add(false)}
	var addresses []string
	for _, place := range moved {
		addresses = append(addresses, place.GossipAddress())
	}
	node.Config.RetryJoin = append(node.Config.RetryJoin, addresses...)
	node.Start()
	register(t, node, "web", "before", time.Hour)
	waitFor(t, node, "web", passing(api.Query{}), "before")

	for _, server := range c.Servers {
		server.Stop()
	}
	for i, server := range c.Servers {
		to, from := server.Config, moved[i].Config
		to.BindAddr, to.AdvertiseAddr, to.SerfPort, to.ServerPort, to.RetryJoin = from.BindAddr, from.AdvertiseAddr, from.SerfPort, from.ServerPort, addresses
		server.Start()
	}
	register(t, node, "web", "later", time.Hour)
	waitFor(t, node, "web", passing(api.Query{}), "before", "later")
	for _, server := range c.Servers {
		server.WaitJoined()
		agenttest.Eventually(t, "Raft has the server as a voter at its new address", func() bool {
			raft, err := node.Client.Operator().RaftConfiguration(t.Context(), api.Query{})
			return err == nil && len(raft.Servers) == 3 && slices.ContainsFunc(raft.Servers, func(peer api.RaftServer) bool {
				return peer.Voter && peer.Address == fmt.Sprintf("%s:%d", server.Config.AdvertiseAddr, server.Config.ServerPort)
			})
		})
	}
}
