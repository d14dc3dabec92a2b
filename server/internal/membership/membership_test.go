package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/serverauth"
)

func healthy(manager *Manager, s *server) bool {
	health, err := manager.Health()
	return err == nil && slices.ContainsFunc(health.Peers, func(peer *pb.PeerState) bool { return peer.Id == s.node.ID() && peer.Healthy })
}

func TestGossipAloneRemovesNobody(t *testing.T) {
	c := newCluster(t)
	c.found(5) // of which autopilot would remove two at once
	leader, _, others := c.leader()
	living, dead := others[0], others[1]
	c.tell(member.Left, living)
	c.tell(member.Failed, dead)
	dead.stop()
	eventually(t, "the dead server is removed", func() bool { return !leader.node.Has(dead.node.ID()) })
	if !leader.hasVoter(living) {
		t.Error("a server that answers was removed on gossip's word")
	}

	living.leaving.Store(true)
	eventually(t, "it is removed on its own word", func() bool { return !leader.node.Has(living.node.ID()) })
}

// A vote for a dead server would cost a lone one its quorum.
func TestServerThatDiesOnProbationGetsNoVote(t *testing.T) {
	c := newCluster(t)
	c.found(1)
	leader, manager, _ := c.leader()
	manager.autopilot.DisableReconciliation() // probation lasts until the test ends it
	dying, living := c.start("dying", Options{}), c.start("living", Options{})
	must(t, c.Give(t.Context(), dying.node.Address()))
	must(t, c.Give(t.Context(), living.node.Address()))
	c.tell(member.Alive, dying, living)
	eventually(t, "both are found healthy", func() bool { return healthy(manager, dying) && healthy(manager, living) })

	dying.stop() // gossip never notices
	eventually(t, "the dead one is found unhealthy", func() bool { return !healthy(manager, dying) })
	manager.autopilot.EnableReconciliation()
	eventually(t, "the living one has its vote", func() bool { return leader.hasVoter(living) })
	if leader.hasVoter(dying) {
		t.Error("the dead one has a vote too")
	}
}

func TestServerIsAddedOnlyOnceNothingSpeaksAgainstIt(t *testing.T) {
	c := newCluster(t)
	c.found(1)
	leader, manager, _ := c.leader()
	must(t, manager.RequireLevel(t.Context(), catalog.MaxLevel))
	c.guarded.Store(true)
	newcomer := c.start("newcomer", Options{})
	newcomer.outdated.Store(true)
	c.tell(member.Alive, newcomer)
	refusedFor := func(reason string) {
		t.Helper()
		eventually(t, "it is refused because "+reason, func() bool { return strings.Contains(fmt.Sprint(manager.reconcile(t.Context())), reason) })
		if leader.node.Has("newcomer") {
			t.Fatal("it was added all the same")
		}
	}
	refusedFor(serverauth.ErrUnproven.Error())
	must(t, c.Give(t.Context(), newcomer.node.Address()))
	refusedFor("it runs an earlier release")
	newcomer.outdated.Store(false)
	eventually(t, "it is added", func() bool { return leader.node.Has("newcomer") })
}

func TestLevelWaitsForEveryServerAndNamesTheLast(t *testing.T) {
	c := newCluster(t)
	for _, name := range []string{"a", "b"} {
		c.start(name, Options{BootstrapExpect: 2}).outdated.Store(true)
	}
	c.tell(member.Alive, c.servers...)
	_, manager, others := c.leader()
	must(t, manager.raiseLevel(t.Context()))
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if err := manager.RequireLevel(impatient, catalog.MaxLevel); !errors.Is(err, errkind.ErrLevel) || !strings.Contains(err.Error(), others[0].node.Address()) {
		t.Errorf("got %v", err)
	}
	others[0].outdated.Store(false)
	eventually(t, "the level is raised", func() bool { return manager.RequireLevel(impatient, catalog.MaxLevel) == nil })
}

func TestOperatorCannotRemoveQuorum(t *testing.T) {
	c := newCluster(t)
	c.found(3)
	leader, _, others := c.leader()
	living, dead := others[0], others[1]
	dead.stop()
	for which, want := range map[string]error{leader.node.ID(): errkind.ErrInvalid, living.node.Address(): errkind.ErrInvalid, "unknown": errkind.ErrNotFound} {
		if err := leader.Remove(t.Context(), which); !errors.Is(err, want) {
			t.Errorf("removing %s gave %v, want %v", which, err, want)
		}
	}
	for _, s := range others {
		removed, err := leader.RemoveIfSilent(t.Context(), strings.ToUpper(s.gossiped.Name), "")
		if err != nil || removed != (s == dead) || leader.hasVoter(s) == removed {
			t.Errorf("forcing out %s gave %v and %v; the dead one is %s", s.node.ID(), removed, err, dead.node.ID())
		}
	}
	must(t, leader.TransferLeader(t.Context(), living.node.ID()))
	eventually(t, "the named server leads", living.node.Elected)
}

func TestWhenNoClusterIsFormed(t *testing.T) {
	c := newCluster(t)
	c.found(1)
	c.leader()
	// It does not form by itself, so that the test can ask in its place.
	s := c.start("second", Options{})
	c.tell(member.Failed, s)
	eventually(t, "it has links to both", func() bool { return len(s.peers.Links()) == 2 })
	for name, test := range map[string]struct {
		expect int
		first  func(*member.Member)
		want   error
	}{
		"too few are known":           {3, func(m *member.Member) { m.BootstrapExpect = 3 }, nil},
		"one is in a cluster already": {2, func(m *member.Member) { m.BootstrapExpect = 2 }, nil},
		"one leads by itself":         {1, func(m *member.Member) { m.Bootstrap = true }, nil},
		"they expect other numbers":   {2, func(m *member.Member) { m.BootstrapExpect = 5 }, errkind.ErrInvalid},
	} {
		gossip, first, second := &member.Directory{}, c.servers[0].gossiped, s.gossiped
		test.first(&first)
		second.Status = member.Alive
		gossip.Set([]member.Member{first, second})
		founders, err := New(Options{BootstrapExpect: test.expect}, s.node, s.peers, gossip).founders(t.Context())
		if founders != nil || !errors.Is(err, test.want) {
			t.Errorf("%s: got %v and %v, want no founders and %v", name, founders, err, test.want)
		}
	}
}
