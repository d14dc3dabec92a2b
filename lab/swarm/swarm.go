//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"regexp"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/serverauth"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/internal/rig"
)

const (
	instancesPerService = 100
	beatsPerTTL         = 3
)

// swarm is three real servers, one real agent to read through, and many simulated agents.
type swarm struct {
	settings
	logger  *slog.Logger
	report  *report
	cluster *rig.Cluster
	reader  *rig.Node
	// background runs until the swarm's context ends: the heartbeats, the watchers and the observers.
	background *errgroup.Group

	agents    []*agent // the living ones
	instances []*instance
	observer  *rpcclient.Client
	ledger    *ledger
	stopwatch stopwatch
	peakMiB   float64
	// The expiries and failed nodes that leaders committed while every instance was beating. An observer can miss a brief one.
	falseMarks, falseFailures float64
}

// syncPatience is well past every bound, so that a run that misses one still says by how much.
const syncPatience = 3 * time.Minute

func serviceName(n int) string { return fmt.Sprintf("service-%04d", n) }

func (s *swarm) serverNames() (names []string) {
	for _, server := range s.cluster.Servers() {
		names = append(names, server.Name)
	}
	return names
}

// boot starts the agents and their heartbeats, and waits until the catalog holds every instance.
func (s *swarm) boot(ctx context.Context) error {
	var servers []string
	for _, server := range s.cluster.Servers() {
		servers = append(servers, netip.AddrPortFrom(server.Addr, rig.ServerPort).String())
	}
	s.observer = rpcclient.New(clock.New(), rpc.Dialer{}, s.nodeTTL, slog.New(slog.DiscardHandler))
	secret := serverauth.New("")
	if err := secret.Load(noSecret{}); err != nil {
		return err
	}
	s.observer.ActAsServer(secret)
	s.observer.SetServers(servers)
	s.always(func() {
		s.observer.Run(ctx, &pb.Credential{Datacenter: "dc1", Node: "observer", Secret: []byte(rand.Text())}, func(_, _ *pb.ClusterStatus) {})
	})
	for _, name := range s.serverNames() {
		s.always(func() { s.observe(ctx, name) })
	}

	services, err := s.makeAgents(ctx, newNetwork(servers))
	if err != nil {
		return err
	}
	runtime.GC()
	all := s.agents
	s.always(func() { s.logLinks(ctx, all) })

	started := time.Now()
	for n, a := range s.agents {
		a.connect(servers)
		if n >= s.bootAtOnce {
			if err := s.awaitSync(ctx, s.agents[n-s.bootAtOnce:][:1], started); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(s.awaitSync(ctx, s.agents, started), s.awaitLinks(ctx, s.agents)); err != nil {
		return err
	}
	took := time.Since(started)
	s.report.note("%d agents with %d instances start, %d at a time, and are in sync", s.agentCount, len(s.instances), s.bootAtOnce).
		took(took).within("it", took, bootBound)

	for n := range min(watchedServices, services) {
		s.always(func() { s.watch(ctx, serviceName(n)) })
	}
	return nil
}

// makeAgents gives each agent its instances, as if from its disk, and starts their heartbeats.
func (s *swarm) makeAgents(ctx context.Context, network *network) (services int, err error) {
	services = max(s.agentCount*s.perAgent/instancesPerService, 1)
	all := make([]string, services)
	for n := range all {
		all[n] = serviceName(n)
	}
	for n := range s.agentCount {
		names := make([]string, s.perAgent)
		for i := range names {
			// Each round of the services is one further on, so that every service has both kinds of check.
			place := n*s.perAgent + i
			names[i] = all[(place+place/services)%services]
		}
		a := newAgent(ctx, n, names, network, s.nodeTTL)
		s.agents = append(s.agents, a)
		if n%s.realEvery != 0 {
			a.state = newLightState(a, s.ttl)
		} else if a.state, err = newRealState(a, s.ttl); err != nil {
			return 0, err
		}
		s.instances = append(s.instances, a.instances...)
		s.background.Go(func() error { return a.heartbeat(s.ttl / beatsPerTTL) })
	}
	return services, nil
}

func (s *swarm) logLinks(ctx context.Context, agents []*agent) {
	for s.logger.Enabled(ctx, slog.LevelDebug) && wake.Wait(ctx, nil, 2*time.Second) {
		var links, lost, hedges uint64
		for _, a := range agents {
			stats := a.client.Stats()
			links, lost, hedges = links+uint64(len(a.client.Links())), lost+stats.LostLinks, hedges+stats.Hedges
		}
		s.logger.Debug("the agents", "links", links, "lost", lost, "hedges", hedges)
	}
}

func (s *swarm) always(task func()) {
	s.background.Go(func() error {
		task()
		return nil
	})
}

// awaitSync waits until each agent has been in sync at some moment since a time.
func (s *swarm) awaitSync(ctx context.Context, agents []*agent, since time.Time) error {
	return awaitEach(ctx, "in sync", agents, func(a *agent) bool { return a.inSync(since) })
}

// awaitLinks waits until each agent has had a link to every server.
func (s *swarm) awaitLinks(ctx context.Context, agents []*agent) error {
	servers := len(s.cluster.Servers())
	return awaitEach(ctx, "linked to every server", agents, func(a *agent) bool { return len(a.client.Links()) == servers })
}

// awaitEach waits until each agent has been seen in a state.
func awaitEach(ctx context.Context, state string, agents []*agent, reached func(*agent) bool) error {
	// Looking may make an agent send a digest, so one look stops at a few that are behind.
	const behindAtOnce = 64
	behind := slices.Clone(agents)
	return rig.Await(ctx, "the agents to be "+state, syncPatience, func(context.Context) error {
		found := 0
		behind = slices.DeleteFunc(behind, func(a *agent) bool {
			if found < behindAtOnce && reached(a) {
				return true
			}
			found++
			return false
		})
		if len(behind) > 0 {
			return fmt.Errorf("%s is not, and up to %d more", behind[0].name, len(behind)-1)
		}
		return nil
	})
}

var (
	committedExpiries = regexp.MustCompile(`muster_check_expiries_total\{by="server"\} (\S+)`)
	failedNodes       = regexp.MustCompile(`(?m)^muster_node_failures_total (\S+)`)
)

// countVerdicts must be called once in a server's run, before any instance stops beating.
func (s *swarm) countVerdicts(ctx context.Context, server *rig.Node) error {
	const metrics = "/v1/agent/metrics?format=prometheus"
	marks, marksErr := server.Scrape(ctx, metrics, "", committedExpiries)
	failures, failuresErr := server.Scrape(ctx, metrics, "", failedNodes)
	s.falseMarks, s.falseFailures = s.falseMarks+marks, s.falseFailures+failures
	return errors.Join(marksErr, failuresErr)
}

// measure notes a server's peak memory.
func (s *swarm) measure(server *rig.Node) error {
	usage, err := server.Usage()
	s.peakMiB = max(s.peakMiB, usage.PeakMiB)
	s.logger.Debug("memory", "server", server.Name, "resident_mib", usage.ResidentMiB, "peak_mib", usage.PeakMiB, "cpu", usage.CPU)
	return err
}

func (s *swarm) end(server *rig.Node) error { return errors.Join(s.measure(server), server.Kill()) }

func (s *swarm) crash(ctx context.Context, server *rig.Node) error {
	return errors.Join(s.countVerdicts(ctx, server), s.end(server))
}
