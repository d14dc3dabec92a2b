package agent_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func statusIn(asked *agenttest.Node, name string) api.MemberStatus {
	members := asked.Agent.Members()
	if i := slices.IndexFunc(members, func(m api.Member) bool { return m.Name == name }); i >= 0 {
		return members[i].Status
	}
	return 0
}

func TestForceLeaveSparesALivingNodeAndPrunesOneThatHasJustDied(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Clients: 1})
	server := c.Servers[0]
	for _, prune := range []bool{false, true} {
		must(t, server.Client.Agent().ForceLeave(t.Context(), "client-1", prune))
		if status := statusIn(server, "client-1"); status != api.MemberAlive {
			t.Fatalf("with prune %t, the living node's status is %v", prune, status)
		}
	}
	c.Clients[0].Stop()
	must(t, server.Client.Agent().ForceLeave(t.Context(), "client-1", true))
	agenttest.Eventually(t, "it is forgotten", func() bool { return statusIn(server, "client-1") == 0 })
	waitForNodes(t, server, "server-1")
}

func TestOnlyAnOperatorRemovesADeadServerBelowMinQuorum(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Options{Servers: 3, Clients: 1})
	leader, dead, client := c.Leader(), c.Followers()[0], c.Clients[0]
	name := dead.Config.NodeName
	dead.Stop()

	// With no link to any server, the client can only gossip that the server has left.
	c.Isolate(client)
	if err := client.Client.Agent().ForceLeave(t.Context(), name, false); err == nil {
		t.Fatal("the call reached a server")
	}
	agenttest.Eventually(t, "the leader believes the gossip", func() bool { return statusIn(leader, name) == api.MemberLeft })
	// That takes the node out of the catalog, so the leader has had its chance to act.
	agenttest.Eventually(t, "the node is out of the catalog", func() bool {
		node, _, err := leader.Client.Catalog().Node(t.Context(), name, api.Query{})
		return err == nil && node == nil
	})
	if voters := strings.Count(leader.Agent.Self().Stats["raft"]["latest_configuration"], "Suffrage:Voter"); voters != 3 {
		t.Fatalf("gossip has left %d voters", voters)
	}

	must(t, leader.Client.Agent().ForceLeave(t.Context(), name, false))
	waitForVoters(t, leader, 2)
}
