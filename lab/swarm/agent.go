//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/agent/tokens"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/checks"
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
	probes    probes
	instances []*instance
	// agreed is when the leader last found its digest right, and wrote when it last sent a server anything, in Unix nanoseconds.
	agreed, wrote atomic.Int64

	ctx context.Context
	// end cuts its links with no goodbye.
	end, stopSyncing context.CancelFunc
	tasks            sync.WaitGroup
}

// newAgent runs an agent's state, which has yet to reach any server.
func newAgent(ctx context.Context, number int, network *network, nodeTTL time.Duration) *agent {
	// Servers limit the connections from one address.
	address := netip.AddrFrom4([4]byte{127, 10, byte(number / 250), byte(1 + number%250)})
	a := &agent{name: fmt.Sprintf("node-%05d", number), probes: probes{reports: map[string]func(checks.Result){}}}
	own, quiet := clock.New(), slog.New(slog.DiscardHandler)
	dialer := rpc.Dialer{From: address, Wrap: func(conn net.Conn) net.Conn { return timedConn{conn, &a.wrote} }}
	a.client = rpcclient.New(own, queuedDialer{dialer, network}, nodeTTL, quiet)
	a.state = localstate.New(localstate.Options{
		NodeName: a.name, OutputLimit: 4096, OutputDelay: 5 * time.Minute,
		Clock: own, Logger: quiet, Leases: a.client, Probes: &a.probes, Tokens: &tokens.Store{},
	}, noDisk{})
	a.state.Start(&pb.Node{Id: a.state.Identity().NodeId, Name: a.name, Address: address.String()})
	a.ctx, a.end = context.WithCancel(ctx)
	a.tasks.Go(func() { a.state.Run(a.ctx) })
	return a
}

// register adds a passing instance of each service, all at once, as a node's files would. Every ttlEvery'th has a TTL.
func (a *agent) register(services []string, ttl time.Duration) error {
	var definitions []localstate.Service
	for n, service := range services {
		i := &instance{agent: a, service: service, id: fmt.Sprintf("%s-%s-%d", service, a.name, n), status: pb.Status_PASSING, lastBeat: time.Now()}
		check := &api.CheckRegistration{Status: api.StatusPassing, TCP: "192.0.2.1:80", Interval: api.Duration(probeInterval)}
		if n%ttlEvery == 0 {
			i.beats, check = true, &api.CheckRegistration{Status: api.StatusPassing, TTL: api.Duration(ttl)}
		}
		definition, err := convert.Service(&api.ServiceRegistration{
			Name: service, ID: i.id, Port: 8000 + n, Tags: []string{"v1", "blue"}, Meta: map[string]string{"zone": "a"}, Check: check,
		}, convert.Source{FromConfig: true})
		if err != nil {
			return err
		}
		i.check = definition.Checks[0].Definition.Id
		a.instances, definitions = append(a.instances, i), append(definitions, definition)
	}
	return a.state.Reload(a.ctx, definitions, nil)
}

// connect links it to the servers, and starts its sync.
func (a *agent) connect(servers []string) {
	a.client.SetServers(servers)
	var syncing context.Context
	syncing, a.stopSyncing = context.WithCancel(a.ctx)
	a.tasks.Go(func() { a.state.Sync(syncing, a) })
	a.tasks.Go(func() {
		a.client.Run(a.ctx, &pb.Credential{Datacenter: "dc1", Node: a.name, Secret: a.state.Identity().Secret}, a.state.OnStatus)
	})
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

// noDisk stores nothing.
type noDisk struct{}

func (noDisk) Commit(localstate.Writes) error { return nil }
func (noDisk) Close() error                   { return nil }
