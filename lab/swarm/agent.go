//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/agent/tokens"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/localstate"
)

var anyone = localstate.Caller{Rights: acl.AllowAll()}

// agent is a real local state, sync loop and RPC client, with no disk, gossip or HTTP.
type agent struct {
	name      string
	state     *localstate.State
	client    *rpcclient.Client
	instances []*instance
	// agreed is when the leader last found its digest right, in Unix nanoseconds.
	agreed atomic.Int64
	// kill cuts its links with no goodbye, and waits for its work to end.
	kill func()
}

// instance is a service with a TTL check.
type instance struct {
	agent              *agent
	service, id, check string

	mu       sync.Mutex
	status   pb.Status
	lastBeat time.Time // taken before the beat, so that an expiry never looks earlier than it was
	silent   bool      // it has stopped beating for good
}

func startAgent(ctx context.Context, number int, servers []string, network *network, nodeTTL time.Duration) *agent {
	// Servers limit the connections from one address.
	address := netip.AddrFrom4([4]byte{127, 10, byte(number / 250), byte(1 + number%250)})
	a := &agent{name: fmt.Sprintf("node-%05d", number)}
	own, quiet := clock.New(), slog.New(slog.DiscardHandler)
	a.client = rpcclient.New(own, queuedDialer{rpc.Dialer{From: address}, network}, nodeTTL, quiet)
	a.client.SetServers(servers)
	a.state = localstate.New(localstate.Options{
		NodeName: a.name, OutputLimit: 4096, OutputDelay: 5 * time.Minute,
		Clock: own, Logger: quiet, Leases: a.client, Tokens: &tokens.Store{},
	}, noDisk{})
	identity := a.state.Identity()
	a.state.Start(&pb.Node{Id: identity.NodeId, Name: a.name, Address: address.String()})

	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { a.state.Run(ctx) })
	tasks.Go(func() { a.state.Sync(ctx, a) })
	tasks.Go(func() {
		a.client.Run(ctx, &pb.Credential{Datacenter: "dc1", Node: a.name, Secret: identity.Secret}, a.state.OnStatus)
	})
	a.kill = func() {
		cancel()
		tasks.Wait()
	}
	return a
}

// register adds a passing instance of each service, all at once, as a node that boots would.
func (a *agent) register(ctx context.Context, services []string, ttl time.Duration) error {
	var registering errgroup.Group
	for n, service := range services {
		i := &instance{agent: a, service: service, id: fmt.Sprintf("%s-%s-%d", service, a.name, n), status: pb.Status_PASSING, lastBeat: time.Now()}
		i.check, a.instances = "service:"+i.id, append(a.instances, i)
		registering.Go(func() error {
			definition, err := convert.Service(&api.ServiceRegistration{
				Name: service, ID: i.id, Port: 8000 + n, Tags: []string{"v1", "blue"}, Meta: map[string]string{"zone": "a"},
				Check: &api.CheckRegistration{TTL: api.Duration(ttl), Status: api.StatusPassing},
			}, convert.Source{})
			if err != nil {
				return err
			}
			return a.state.AddService(ctx, anyone, definition, false)
		})
	}
	return registering.Wait()
}

func (a *agent) Sync(ctx context.Context, batch *pb.Batch) (*pb.BatchResult, error) {
	return a.client.Sync(ctx, batch)
}

func (a *agent) Compare(ctx context.Context, sum uint64) (*pb.Comparison, error) {
	comparison, err := a.client.Compare(ctx, sum)
	if comparison.GetEqual() {
		a.agreed.Store(time.Now().UnixNano())
	}
	return comparison, err
}

// inSync reports whether it has nothing left to send, and the leader has confirmed its digest since a time.
func (a *agent) inSync(since time.Time) bool {
	if !a.client.Connected() {
		return false
	}
	if stats := a.state.Stats(); stats.Pending+stats.Refused > 0 {
		return false
	}
	confirmed := a.agreed.Load() >= since.UnixNano()
	if !confirmed {
		a.state.Recheck() // its last digest crossed a batch, and the next could be 30 s away
	}
	return confirmed
}

// beat renews every check with the status that it has.
func (a *agent) beat() (err error) {
	for _, i := range a.instances {
		i.mu.Lock()
		beatErr := i.beatLocked()
		i.mu.Unlock()
		err = cmp.Or(err, beatErr)
	}
	return err
}

// impatient has ended, so a beat that is given it takes effect and does not wait for its commit.
var impatient = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (i *instance) beatLocked() error {
	if i.silent {
		return nil
	}
	i.lastBeat = time.Now()
	if err := i.agent.state.Beat(impatient, anyone, i.check, i.status, ""); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// next is the status that flip would give: warning for passing, and passing for warning.
func (i *instance) next() pb.Status {
	i.mu.Lock()
	defer i.mu.Unlock()
	return pb.Status_PASSING + pb.Status_WARNING - i.status
}

func (i *instance) report(status pb.Status) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.status = status
	return i.beatLocked()
}

// beatLast gives the last beat, and returns its time.
func (i *instance) beatLast() (time.Time, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	err := i.beatLocked()
	i.silent = true
	return i.lastBeat, err
}

// noDisk stores nothing.
type noDisk struct{}

func (noDisk) Commit(localstate.Writes) error { return nil }
func (noDisk) Close() error                   { return nil }
