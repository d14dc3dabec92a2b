package gossip_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/agent/internal/gossip"
)

// midStart runs when Serf logs its own arrival, which is after its ports open and before it is whole.
type midStart struct {
	slog.Handler
	node string
	run  func()
}

func (m midStart) WithAttrs([]slog.Attr) slog.Handler     { return m }
func (midStart) Enabled(context.Context, slog.Level) bool { return true }

func (m midStart) Handle(_ context.Context, record slog.Record) error {
	if strings.Contains(record.Message, "EventMemberJoin: "+m.node) {
		m.run()
	}
	return nil
}

func TestQuestionToAMemberThatIsStillStarting(t *testing.T) {
	t.Parallel()
	cluster := agenttest.Start(t, agenttest.Options{Clients: 1, Configure: func(c *config.Config) {
		c.Gossip.Key, c.Gossip.SuspicionMult = make([]byte, 32), 1000
	}})
	operator, node := cluster.Servers[0].Client.Operator(), cluster.Clients[0]
	id := node.Agent.Self().Config.NodeID
	node.Stop()

	var unanswered error
	ask := midStart{node: node.Config.NodeName, run: func() { _, unanswered = operator.Keys(t.Context()) }}
	pool, err := gossip.Start(node.Config, node.Config.DataDir, id, 0, slog.New(ask))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := pool.Close(); err != nil {
			t.Error(err)
		}
	})
	if unanswered == nil {
		t.Error("the member was not asked, or answered before it was whole")
	}
	agenttest.Eventually(t, "both members answer", func() bool {
		rings, err := operator.Keys(t.Context())
		return err == nil && rings[0].NumNodes == 2
	})
}
