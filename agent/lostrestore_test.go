package agent_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func TestRestoreThatReachesNoFollowerIsUndone(t *testing.T) {
	c := agenttest.Start(t, agenttest.Options{Servers: 3})
	backup, err := c.Leader().Client.Operator().SaveSnapshot(t.Context(), api.Query{})
	must(t, err)
	must(t, c.Leader().Client.Catalog().Register(t.Context(), api.CatalogRegistration{Node: "since", Address: "192.0.2.1"}))

	var cutOff *agenttest.Node
	agenttest.Eventually(t, "a leader takes the restore before it finds that it is cut off", func() bool {
		c.Heal()
		cutOff = c.Leader()
		c.Isolate(cutOff)
		err := cutOff.Client.Operator().RestoreSnapshot(t.Context(), bytes.NewReader(backup))
		return errors.Is(err, api.ErrMaybeRestored) && cutOff.Agent.Self().Stats["raft"]["last_snapshot_index"] != "0"
	})
	next := c.Leader()
	agenttest.Eventually(t, "the others go on", func() bool {
		return next.Client.Catalog().Register(t.Context(), api.CatalogRegistration{Node: "later", Address: "192.0.2.2"}) == nil
	})
	c.Heal()
	agenttest.Eventually(t, "the former leader stops", func() bool { return cutOff.Agent.Err() != nil })
	if err := cutOff.Agent.Err(); !strings.Contains(err.Error(), "now undone") {
		t.Fatalf("it stopped with %v", err)
	}

	cutOff.Stop()
	cutOff.Start()
	agenttest.Eventually(t, "it leads again, so that its own catalog answers", func() bool {
		leader := c.Leader()
		return leader == cutOff || leader.Client.Operator().TransferLeader(t.Context(), cutOff.Config.NodeName) == nil && c.Leader() == cutOff
	})
	for _, name := range []string{"since", "later"} {
		if node, _, err := cutOff.Client.Catalog().Node(t.Context(), name, api.Query{Consistent: true}); err != nil || node == nil {
			t.Errorf("node %s is lost (%v)", name, err)
		}
	}
}
