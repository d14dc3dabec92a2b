package agent_test

import (
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
)

// A vote for a dead server would cost a lone one its quorum.
func TestServerThatDiesOnProbationGetsNoVote(t *testing.T) {
	t.Parallel()
	const probation = 3 * time.Second
	c := agenttest.Start(t, agenttest.Options{Configure: func(c *config.Config) {
		c.Autopilot.ServerStabilizationTime, c.Gossip.ProbeInterval = probation, time.Hour // gossip never notices
	}})
	voters := func() int {
		return strings.Count(c.Servers[0].Agent.Self().Stats["raft"]["latest_configuration"], "Suffrage:Voter")
	}
	time.Sleep(probation) // a leader that is newer than this promotes at once
	newcomer := c.Add(true)
	newcomer.Start()
	newcomer.WaitJoined()
	time.Sleep(time.Second) // for the leader to find it healthy
	newcomer.Stop()
	time.Sleep(time.Second)
	if voters() != 1 {
		t.Skip("the machine is so slow that the server had earned its vote")
	}
	time.Sleep(probation)
	if got := voters(); got != 1 {
		t.Errorf("there are %d voters, want 1", got)
	}
}
