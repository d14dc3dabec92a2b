package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/agent/internal/gossip"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/lease"
)

// An agent that lacks servers looks for them this often, whatever retry_interval says: nothing should need tuning.
const joinEvery = 500 * time.Millisecond

// maxJoinsRemembered bounds the targets of `muster join` that stay trusted.
const maxJoinsRemembered = 64

// joiner keeps the node in the gossip pool, from which it learns of the servers.
type joiner struct {
	*Agent
	joins           sync.WaitGroup // they end when the pool closes
	joined, leaving atomic.Bool
	poolSize        atomic.Int64

	mu       sync.Mutex
	inFlight map[string]bool             // the names being resolved and the addresses being joined
	failing  map[string]bool             // those whose failure has been logged
	newLinks []string                    // the gossip addresses of servers to join again
	named    map[string][]netip.AddrPort // what each target that an operator gave last resolved to
	woken    wake.One
}

func newJoiner(a *Agent) *joiner {
	return &joiner{Agent: a, inFlight: map[string]bool{}, failing: map[string]bool{}, named: map[string][]netip.AddrPort{}, woken: wake.NewOne()}
}

// needsJoining reports whether to join a server again on a new link: one that has restarted knows nothing of the pool.
// In a large pool a join is costly, as both sides send every member. The first few agents tell it of the rest, who then leave it alone.
func needsJoining(news *pb.News, self netip.AddrPort, poolSize int64) bool {
	return news.Server.GossipAddress != "" && (poolSize < lease.ManyAgents || news.GossipedAt != self.String())
}

func (j *joiner) hear(old, news *pb.News) {
	j.mu.Lock()
	defer j.mu.Unlock()
	address := news.Server.GossipAddress
	if old == nil && needsJoining(news, j.pool.Address(), j.poolSize.Load()) && !slices.Contains(j.newLinks, address) {
		j.newLinks = append(j.newLinks, address)
	}
	j.woken.Wake()
}

func (j *joiner) run(ctx context.Context) {
	c, started := j.config, time.Now()
	var lastRound time.Time
	for ctx.Err() == nil && !j.leaving.Load() {
		j.mu.Lock()
		targets := j.newLinks
		j.newLinks = nil
		j.mu.Unlock()
		if time.Since(lastRound) >= joinEvery/2 {
			lastRound, targets = time.Now(), append(targets, j.targets()...)
		}
		j.remember(ctx)
		for _, target := range targets {
			j.start("resolve "+target, func() error { return j.joinAll(ctx, target) })
		}
		if patience := time.Duration(c.RetryMax) * c.RetryInterval; patience > 0 && len(c.RetryJoin) > 0 && !j.joined.Load() && time.Since(started) > patience {
			j.stop(fmt.Errorf("no address in retry_join answered within retry_max × retry_interval (%v)", patience))
		}
		wake.Wait(ctx, j.woken, joinEvery/2+rand.N(joinEvery/2))
	}
}

// targets lists whom to join now. It is empty while all is well.
func (j *joiner) targets() (targets []string) {
	news := j.client.News()
	if news == nil || j.server != nil && (news.Leader == "" || !j.joined.Load()) {
		return slices.Concat(j.config.RetryJoin, j.local.Settings().Servers)
	}
	// Gossip ignores a known name on a new address until it has given up on the old one.
	if news.GossipedAt != j.pool.Address().String() && news.Server.GossipAddress != "" {
		return []string{news.Server.GossipAddress}
	}
	return nil
}

// joinAll tries all addresses of a name at once, so that a silent one holds up nothing.
func (j *joiner) joinAll(ctx context.Context, target string) error {
	addresses, err := gossip.Resolve(ctx, target)
	if slices.Contains(j.config.RetryJoin, target) {
		j.noteNamed(target, addresses)
	}
	for _, address := range addresses {
		j.start("join "+address.String(), func() error { return j.join(address) })
	}
	return err
}

func (j *joiner) noteNamed(target string, addresses []netip.AddrPort) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(addresses) == 0 || slices.Equal(j.named[target], addresses) {
		return
	}
	if len(j.named) >= len(j.config.RetryJoin)+maxJoinsRemembered {
		maps.DeleteFunc(j.named, func(old string, _ []netip.AddrPort) bool { return !slices.Contains(j.config.RetryJoin, old) })
	}
	j.named[target] = addresses
	j.pool.Changed.Wake()
}

// namedAddresses lists the gossip addresses that an operator has given.
func (j *joiner) namedAddresses() []netip.AddrPort {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(j.named))...)
}

func (j *joiner) join(address netip.AddrPort) error {
	if address == j.pool.Address() {
		// Alone in its list, a server has no one else to wait for.
		if len(j.config.RetryJoin) == 1 {
			j.joined.Store(true)
		}
		return nil
	}
	err := j.pool.Join(address)
	if err == nil {
		j.joined.Store(true)
	}
	return err
}

// start runs a step unless it is still running from an earlier round.
func (j *joiner) start(step string, do func() error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.inFlight[step] {
		return
	}
	j.inFlight[step] = true
	j.joins.Go(func() {
		err := do()
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.inFlight, step)
		if err == nil {
			delete(j.failing, step)
		} else if !j.failing[step] && j.stopped.Err() == nil {
			j.failing[step] = true
			j.logger.Warn("cannot "+step+"; trying again", "error", err)
		}
	})
}

// remember saves where the servers are, so that a restart needs no retry_join.
func (j *joiner) remember(ctx context.Context) {
	var addresses []string
	for _, peer := range j.client.News().GetServers() {
		if peer.GossipAddress == "" {
			return // the list is not whole yet
		}
		addresses = append(addresses, peer.GossipAddress)
	}
	if slices.Sort(addresses); len(addresses) == 0 || slices.Equal(addresses, j.local.Settings().Servers) {
		return
	}
	j.start("remember the servers", func() error {
		defer j.pool.Changed.Wake() // whom the agent trusts follows from them
		return j.local.SaveSettings(ctx, func(settings *pb.LocalSettings) {
			if !j.leaving.Load() {
				settings.Servers = addresses
			}
		})
	})
}

// Join contacts a member at a host name or address, with an optional port.
func (a *Agent) Join(ctx context.Context, target string) error {
	addresses, err := gossip.Resolve(ctx, target)
	if err != nil {
		return err
	}
	a.joiner.noteNamed(target, addresses)
	outcomes := make(chan error, len(addresses))
	for _, address := range addresses {
		a.joiner.joins.Go(func() { outcomes <- a.joiner.join(address) })
	}
	for range addresses {
		select {
		case failure := <-outcomes:
			if failure == nil {
				return nil
			}
			err = errors.Join(err, failure)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}
