//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/localstate"
)

// agent is a real RPC client, with its leases, links and hedging, and no disk, gossip or HTTP.
type agent struct {
	name      string
	address   netip.Addr
	clock     clock.Clock
	client    *rpcclient.Client
	state     state
	instances []*instance
	// agreed is when the leader last found its digest right, in Unix nanoseconds.
	agreed atomic.Int64
	wire   wire

	ctx context.Context
	// end cuts its links with no goodbye.
	end, stopSyncing context.CancelFunc
	tasks            sync.WaitGroup
}

// state is what an agent has on its node: a realState or a lightState.
type state interface {
	secret() []byte
	// report gives a heartbeat, or a probe's result.
	report(i *instance, status pb.Status) error
	// unsynced counts the items that the catalog is yet to take.
	unsynced() int

	Sync(context.Context, localstate.Cluster)
	OnStatus(old, status *pb.ClusterStatus)
	Recheck()
}

// newAgent has a passing instance of each service, no state yet, and no link.
func newAgent(ctx context.Context, number int, services []string, network *network, nodeTTL time.Duration) *agent {
	// Servers limit the connections from one address.
	address := netip.AddrFrom4([4]byte{127, 10, byte(number / 250), byte(1 + number%250)})
	a := &agent{name: fmt.Sprintf("node-%05d", number), address: address, clock: clock.New()}
	dialer := rpc.Dialer{From: address, Wrap: func(conn net.Conn) net.Conn { return timedConn{conn, &a.wire} }}
	a.client = rpcclient.New(a.clock, queuedDialer{dialer, network}, nodeTTL, slog.New(slog.DiscardHandler))
	a.ctx, a.end = context.WithCancel(ctx)
	instances := make([]instance, len(services))
	for n, service := range services {
		i := &instances[n]
		i.agent, i.number, i.service, i.status, i.lastBeat = a, n, service, pb.Status_PASSING, time.Now()
		i.check = fmt.Sprintf("%s%s-%s-%d", checkPrefix, service, a.name, n)
		i.id, a.instances = i.check[len(checkPrefix):], append(a.instances, i)
	}
	return a
}

// heartbeat has each instance with a TTL beat once in every period, a tenth of them at a time, until the agent ends.
func (a *agent) heartbeat(period time.Duration) error {
	const turns = 10
	due := time.Now().Add(rand.N(period / turns))
	for turn := 0; wake.Wait(a.ctx, nil, time.Until(due)); turn = (turn + 1) % turns {
		for n := turn * ttlEvery; n < len(a.instances); n += turns * ttlEvery {
			if err := a.instances[n].beat(); err != nil && a.ctx.Err() == nil {
				return err
			}
		}
		due = due.Add(period / turns)
	}
	return nil
}

// connect links it to the servers, and starts its sync.
func (a *agent) connect(servers []string) {
	a.client.SetServers(servers)
	var syncing context.Context
	syncing, a.stopSyncing = context.WithCancel(a.ctx)
	a.tasks.Go(func() { a.state.Sync(syncing, a) })
	a.tasks.Go(func() {
		a.client.Run(a.ctx, &pb.Credential{Datacenter: "dc1", Node: a.name, Secret: a.state.secret()}, a.state.OnStatus)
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
	if !a.client.Connected() || a.state.unsynced() > 0 {
		return false
	}
	confirmed := a.agreed.Load() >= since.UnixNano()
	if !confirmed {
		a.state.Recheck() // its last digest crossed a batch, and the next could be 30 s away
	}
	return confirmed
}
