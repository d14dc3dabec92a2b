package agent_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/tokens"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/localstate"
)

var syncSeeds = flag.Int("sync-seeds", 6, "how many seeds the anti-entropy property test runs")

// Whatever the order of changes, refusals, resends, restarts and edits behind the agent's back,
// the catalog ends up equal to what the tokens permit of the local state.
func TestCatalogConvergesOnThePermittedLocalState(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Options{ACL: true}).Servers[0]
	for seed := range uint64(*syncSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newSyncWorld(t, server, seed)
			defer func() { w.stop() }()
			for range 120 {
				w.step()
			}
			w.calm()
			w.converges()
			for name := range w.teams {
				w.permit(name, true)
			}
			w.converges()
		})
	}
}

// syncWorld is the real local state, sync loop and client of one node, with a real server and a bad network between them.
type syncWorld struct {
	t      *testing.T
	random *rand.Rand
	server *agenttest.Node
	node   *pb.Node
	path   string
	teams  map[string]*team // by service name
	names  []string

	state   *localstate.State
	network *badNetwork
	stop    func()
}

type team struct {
	policy    api.ACLPolicy
	secret    string
	permitted bool
}

func newSyncWorld(t *testing.T, server *agenttest.Node, seed uint64) *syncWorld {
	w := &syncWorld{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), server: server, path: filepath.Join(t.TempDir(), "agent.db"), teams: map[string]*team{},
		node:    &pb.Node{Id: uuid.NewString(), Name: fmt.Sprint("node-", seed), Address: "192.0.2.1"},
		network: &badNetwork{random: rand.New(rand.NewPCG(seed, 1))},
	}
	for _, letter := range "abc" {
		name := fmt.Sprintf("%c%d", letter, seed)
		token := newToken(t, server, name, "")
		w.teams[name], w.names = &team{policy: api.ACLPolicy{ID: token.Policies[0].ID, Name: name}, secret: token.SecretID}, append(w.names, name)
		w.permit(name, true)
	}
	w.start()
	return w
}

func (w *syncWorld) start() {
	logger, own, now := slog.New(slog.DiscardHandler), &tokens.Store{}, clock.New()
	own.Set(tokens.Agent, agenttest.ManagementToken)
	client := rpcclient.New(now, rpc.Dialer{}, lease.DefaultNodeTTL, logger)
	client.SetServers([]string{netip.AddrPortFrom(w.server.Config.AdvertiseAddr, w.server.Config.ServerPort).String()})
	state, err := localstate.Open(localstate.Options{
		Path: w.path, NodeName: w.node.Name, OutputLimit: 4096, Clock: now, Logger: logger, Leases: client, Tokens: own,
	})
	must(w.t, err)
	state.Start(w.node)
	w.state, w.network.client = state, client

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { state.Run(ctx) })
	running.Go(func() { state.Sync(ctx, w.network) })
	running.Go(func() {
		client.Run(ctx, &pb.Credential{Datacenter: "dc1", Node: w.node.Name, Secret: state.Identity().Secret}, state.OnStatus)
	})
	w.stop = func() {
		cancel()
		running.Wait()
		must(w.t, state.Close())
	}
}

func (w *syncWorld) permit(name string, permitted bool) {
	team := w.teams[name]
	if team.permitted, team.policy.Rules = permitted, ""; permitted {
		team.policy.Rules = fmt.Sprintf("service %q { policy = \"write\" }", name)
	}
	_, err := w.server.Client.ACL().UpdatePolicy(w.t.Context(), team.policy)
	must(w.t, err)
}

func (w *syncWorld) step() {
	ctx, r := w.t.Context(), w.random
	name := w.names[r.IntN(len(w.names))]
	// Check IDs are few, so they move between the instances of a service.
	id, checkID, status := fmt.Sprint(name, "-", r.IntN(3)), fmt.Sprint(name, "-check-", r.IntN(5)), pb.Status(1+r.IntN(3))
	caller := localstate.Caller{Token: w.teams[name].secret, Rights: acl.AllowAll()}
	check := localstate.Check{Status: status, Definition: &pb.LocalCheck{
		Id: checkID, Name: fmt.Sprint("version ", r.IntN(2)), ServiceId: id, Token: caller.Token,
		Definition: &pb.CheckDefinition{Type: pb.CheckType_TTL, Ttl: int64(time.Hour)},
	}}
	var err error
	switch n := r.IntN(100); {
	case n < 25:
		service := &pb.Service{Id: id, Name: name, Port: r.Uint32N(3), PassingWeight: 1}
		err = w.state.AddService(ctx, caller, localstate.Service{
			Definition: &pb.LocalService{Service: service, Token: caller.Token}, Checks: []localstate.Check{check},
		}, r.IntN(2) == 0)
	case n < 35:
		err = w.state.AddCheck(ctx, caller, check)
	case n < 60:
		err = w.state.Beat(ctx, caller, checkID, status, fmt.Sprint("output ", r.IntN(2)))
	case n < 68:
		err = w.state.RemoveCheck(ctx, caller, checkID)
	case n < 76:
		err = w.state.RemoveService(ctx, caller, id)
	case n < 86:
		w.permit(name, r.IntN(2) == 0)
	case n < 89:
		w.stop()
		w.start()
	case n < 95:
		edits := []api.CatalogDeregistration{{Node: w.node.Name}, {Node: w.node.Name, ServiceID: id}, {Node: w.node.Name, CheckID: checkID}}
		err = w.server.Client.Catalog().Deregister(ctx, edits[r.IntN(len(edits))])
	default:
		err = w.server.Client.Catalog().Register(ctx, api.CatalogRegistration{
			Node: w.node.Name, Address: "192.0.2.9", Service: &api.AgentService{ID: id, Service: name, Port: 999},
		})
	}
	if !errors.Is(err, errkind.ErrNotFound) && !errors.Is(err, errkind.ErrConflict) {
		must(w.t, err)
	}
	time.Sleep(time.Duration(r.IntN(3)) * time.Millisecond)
}

func (w *syncWorld) calm() {
	w.network.mu.Lock()
	defer w.network.mu.Unlock()
	w.network.calm = true
}

func (w *syncWorld) converges() {
	w.t.Helper()
	var difference string
	defer func() {
		if w.t.Failed() {
			w.t.Logf("%s\nsync status: %+v", difference, w.state.SyncStatus())
		}
	}()
	agenttest.Eventually(w.t, "the catalog equals the permitted local state", func() bool {
		difference = w.compare()
		return difference == ""
	})
}

func (w *syncWorld) compare() string {
	refused := map[string]bool{}
	for _, item := range w.state.SyncStatus() {
		if refused[item.ID] = item.State == api.SyncRefused; item.State == api.SyncPending {
			return item.ID + " is pending"
		}
	}
	for name, team := range w.teams {
		entries, _, err := w.server.Client.Health().Service(w.t.Context(), name, api.Query{Consistent: true})
		must(w.t, err)
		local, listed := map[string]string{}, map[string]string{}
		for _, service := range w.state.Services() {
			if service.Name == name {
				local[service.Id] = fmt.Sprint(service.Port)
			}
		}
		for _, state := range w.state.Checks() {
			// An instance whose move is refused is left out of answers, with its checks.
			withdrawn := refused[state.Service.Id] && !slices.ContainsFunc(entries, func(e api.ServiceEntry) bool { return e.Service.ID == state.Service.Id })
			if c := state.Check; state.Service.Name == name && !withdrawn {
				local[c.Id] = fmt.Sprint(c.ServiceId, c.Name, c.Status.Word(), c.Output)
			}
		}
		for _, entry := range entries {
			listed[entry.Service.ID] = fmt.Sprint(entry.Service.Port)
			for _, c := range entry.Checks {
				if c.ServiceID != "" {
					listed[c.CheckID] = fmt.Sprint(c.ServiceID, c.Name, c.Status, c.Output)
				}
			}
			if problem := w.looksHealthier(entry); problem != "" {
				return problem
			}
		}
		// What a token does not permit may differ, but then the agent must say so.
		for id := range refused {
			if refused[id] && !team.permitted {
				delete(local, id)
				delete(listed, id)
			}
		}
		if difference := cmp.Diff(local, listed); difference != "" {
			return name + " (-local +catalog):\n" + difference
		}
	}
	return ""
}

// looksHealthier holds even for a service whose token is dead.
func (w *syncWorld) looksHealthier(entry api.ServiceEntry) string {
	service, states := w.state.Health(entry.Service.ID)
	if service == nil {
		return entry.Service.ID + " is listed, but was deregistered"
	}
	if entry.Service.Port != int(service.Port) {
		return entry.Service.ID + " is listed on a port that it has left"
	}
	for _, state := range states {
		asBad := func(c api.HealthCheck) bool { return pb.ParseStatus(c.Status) >= state.Check.Status }
		if !slices.ContainsFunc(entry.Checks, asBad) {
			return fmt.Sprintf("%s looks healthier than its check %s: %+v", entry.Service.ID, state.Check.Id, entry.Checks)
		}
	}
	return ""
}

// badNetwork loses batches and their replies, and delivers old batches again at any later time.
type badNetwork struct {
	client *rpcclient.Client

	mu     sync.Mutex
	random *rand.Rand
	calm   bool
	old    []*pb.Batch
}

func (n *badNetwork) Compare(ctx context.Context, sum uint64) (*pb.Comparison, error) {
	return n.client.Compare(ctx, sum)
}

func (n *badNetwork) Sync(ctx context.Context, batch *pb.Batch) (*pb.BatchResult, error) {
	n.mu.Lock()
	n.old = append(n.old, batch)
	fate, replayed := n.random.IntN(12), n.old[n.random.IntN(len(n.old))]
	if n.calm {
		fate = -1
	}
	n.mu.Unlock()

	switch fate {
	case 0:
		return nil, errors.New("the batch was lost")
	case 1:
		_, err := n.client.Sync(ctx, batch)
		return nil, errors.Join(err, errors.New("the reply was lost"))
	case 2, 3, 4:
		if _, err := n.client.Sync(ctx, replayed); err != nil {
			return nil, err
		}
	}
	return n.client.Sync(ctx, batch)
}
