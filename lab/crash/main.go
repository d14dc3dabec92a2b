//go:build linux

// Crash kills an agent again and again in a stream of writes. After each restart, what it acknowledged must
// be there, and what was in flight must be whole or absent. See docs/contributing/testing.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

const (
	writerCount, servicesEach = 8, 12
	longestRun                = 150 * time.Millisecond
	longestStart              = 40 * time.Millisecond
)

type figures struct{ kills, killsAtStart, acknowledged, whole, absent int }

func main() {
	kills := flag.Int("kills", 500, "how often to kill the agent while it writes")
	seed := flag.Uint64("seed", rand.Uint64(), "decides the writes and the delay before each kill")
	keys := flag.Bool("keys", false, "kill a lone server among writes of keys, instead")
	rig.Main(func(ctx context.Context, dir, binary string) error {
		if *kills < 1 {
			return errors.New("give at least one kill")
		}
		fmt.Println("seed", *seed)
		trial := run
		if *keys {
			trial = runKeys
		}
		count, err := trial(ctx, dir, binary, *kills, *seed)
		fmt.Printf("%d kills among writes, and %d more while starting\n%d writes acknowledged; of those in flight, %d were whole and %d absent\n",
			count.kills, count.killsAtStart, count.acknowledged, count.whole, count.absent)
		if err == nil {
			fmt.Println("nothing was lost or torn")
		}
		return err
	})
}

type trial struct {
	figures
	agent   *rig.Node
	random  *rand.Rand
	ledger  ledger
	writers []*writer
}

func run(ctx context.Context, dir, binary string, kills int, seed uint64) (_ figures, err error) {
	cluster, err := rig.New(dir, rig.Options{Binary: binary, Servers: 1, Agents: 1})
	if err != nil {
		return figures{}, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	t := &trial{agent: cluster.Agents()[0], random: rand.New(rand.NewPCG(seed, 0)), ledger: ledger{}}
	for n := range writerCount {
		w := &writer{agent: t.agent.Client.Agent(), random: rand.New(rand.NewPCG(seed, uint64(n+1))), ledger: t.ledger}
		for s := range servicesEach {
			id := fmt.Sprintf("service-%d-%d", n, s)
			w.services, t.ledger[id] = append(w.services, id), &promise{}
		}
		t.writers = append(t.writers, w)
	}
	if err := cluster.Start(ctx); err != nil {
		return t.figures, err
	}
	for t.kills < kills {
		for _, step := range []func(context.Context) error{t.writeAndKill, t.restart, t.compare} {
			if err := step(ctx); err != nil {
				return t.figures, fmt.Errorf("kill %d: %w", t.kills, err)
			}
		}
	}
	return t.figures, rig.Await(ctx, "the catalog to agree with the agent", 30*time.Second, t.compareCatalog)
}

func (t *trial) writeAndKill(ctx context.Context) error {
	var writing sync.WaitGroup
	failures := make([]error, len(t.writers))
	for n, w := range t.writers {
		writing.Go(func() { failures[n] = w.run(ctx) })
	}
	time.Sleep(time.Duration(t.random.Int64N(int64(longestRun))))
	if err := errors.Join(t.agent.Exit(), t.agent.Kill()); err != nil {
		return err
	}
	writing.Wait()
	t.kills, t.acknowledged = t.kills+1, 0
	for n, w := range t.writers {
		t.acknowledged += w.saved
		if api.StatusCode(failures[n]) != 0 {
			return fmt.Errorf("a write was refused: %w", failures[n])
		}
	}
	return nil
}

// restart now and then kills the agent once more, while it is opening its database.
func (t *trial) restart(ctx context.Context) error {
	if t.random.IntN(5) == 0 {
		if err := t.agent.Launch(); err != nil {
			return err
		}
		time.Sleep(time.Duration(t.random.Int64N(int64(longestStart))))
		if err := t.agent.Kill(); err != nil {
			return err
		}
		t.killsAtStart++
	}
	return t.agent.Start(ctx)
}

func (t *trial) compare(ctx context.Context) error {
	services, servicesErr := t.agent.Client.Agent().Services(ctx, api.Query{})
	checks, checksErr := t.agent.Client.Agent().Checks(ctx, api.Query{})
	if err := errors.Join(servicesErr, checksErr); err != nil {
		return err
	}
	return t.ledger.settle(instances(services, checks), &t.figures)
}

// compareCatalog leaves out the output, which is synced at leisure.
func (t *trial) compareCatalog(ctx context.Context) error {
	node, _, nodeErr := t.agent.Client.Catalog().Node(ctx, t.agent.Name, api.Query{Consistent: true})
	listed, _, checksErr := t.agent.Client.Health().Node(ctx, t.agent.Name, api.Query{Consistent: true})
	if err := errors.Join(nodeErr, checksErr); err != nil || node == nil {
		return errors.Join(errors.New("the node cannot be read"), err)
	}
	checks := map[string]api.AgentCheck{}
	for _, check := range listed {
		if check.CheckID != api.SerfCheckID {
			checks[check.CheckID] = check
		}
	}
	shown := instances(node.Services, checks)
	for id, p := range t.ledger {
		i := shown[id]
		i.Output = p.acknowledged.Output
		if i != p.acknowledged {
			return fmt.Errorf("the catalog has %s as %+v, not %+v", id, i, p.acknowledged)
		}
	}
	return nil
}
