//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

// patience bounds each wait for a node.
const patience = 20 * time.Second

// trial is one run of a scenario, on a cluster of its own.
type trial struct {
	cluster *rig.Cluster
	target  *rig.Node // whose disk fails
	ledger  ledger
	written int // numbers the records

	backup      []byte
	sinceBackup string // a record that a restore removes
}

// runTrial keeps the cluster's directory only if the trial fails.
func runTrial(ctx context.Context, dir, binary string, s scenario, inject injection) (*fault, error) {
	hcl := append([]string{fmt.Sprintf("encrypt = %q", gossipKey(0))}, s.hcl...)
	cluster, err := rig.New(dir, rig.Options{Binary: binary, Servers: s.servers, Agents: s.agents, HCL: hcl})
	if err != nil {
		return nil, err
	}
	t := &trial{cluster: cluster, target: cluster.Nodes()[0], ledger: ledger{promises: map[string]promise{}}}
	made, err := t.run(ctx, s, inject)
	if err := errors.Join(err, cluster.Close()); err != nil {
		return made, fmt.Errorf("%w (in %s)", err, filepath.Base(cluster.Dir))
	}
	return made, os.RemoveAll(cluster.Dir)
}

func (t *trial) run(ctx context.Context, s scenario, inject injection) (*fault, error) {
	for _, prepare := range s.prepare {
		if err := prepare(t, ctx); err != nil {
			return nil, fmt.Errorf("before the fault: %w", err)
		}
	}
	made, err := t.underFault(ctx, s, inject)
	if err != nil || made == nil {
		return made, err
	}
	if err := t.goOn(ctx); err != nil {
		return made, fmt.Errorf("after the fault: %w", err)
	}
	if err := t.restart(ctx); err != nil {
		return made, fmt.Errorf("after a restart: %w", err)
	}
	return made, nil
}

// goOn writes until that works, and checks what the nodes then show.
func (t *trial) goOn(ctx context.Context) error {
	err := rig.Await(ctx, "writes to be taken", patience, func(ctx context.Context) error {
		if err := t.startIfExited(ctx); err != nil {
			return err
		}
		return t.write(ctx)
	})
	if err != nil {
		return err
	}
	err = rig.Await(ctx, "a consistent read", patience, func(ctx context.Context) error {
		if err := t.startIfExited(ctx); err != nil {
			return err
		}
		shown, err := t.shown(ctx, api.Query{Consistent: true})
		if err == nil {
			t.ledger.settle(shown)
		}
		return err
	})
	if err != nil {
		return err
	}
	// A leader whose restore was lost exits only when it hears from the next one.
	return rig.Await(ctx, "the node to agree", patience, func(ctx context.Context) error {
		if err := t.startIfExited(ctx); err != nil {
			return err
		}
		shown, err := t.shown(ctx, api.Query{Stale: true})
		if err != nil {
			return err
		}
		return t.ledger.check(shown)
	})
}

// startIfExited allows a node to stop for a fault, but not to panic.
func (t *trial) startIfExited(ctx context.Context) error {
	ended := t.target.Exit()
	if ended == nil {
		return nil
	}
	if exit, ok := errors.AsType[*exec.ExitError](ended); !ok || exit.ExitCode() != 1 {
		return ended
	}
	return t.target.Start(ctx)
}

func (t *trial) restart(ctx context.Context) error {
	if err := t.target.Kill(); err != nil {
		return err
	}
	if err := t.target.Start(ctx); err != nil {
		return err
	}
	if err := t.compare(ctx); err != nil {
		return err
	}
	if err := rig.Await(ctx, "writes to be taken", patience, t.write); err != nil {
		return err
	}
	if err := t.compare(ctx); err != nil {
		return err
	}
	return t.compareNodeID(ctx)
}

// compare reads the target's own copy of the catalog, which may be catching up.
func (t *trial) compare(ctx context.Context) error {
	var mismatch error
	err := rig.Await(ctx, "what was acknowledged", patience, func(ctx context.Context) error {
		shown, err := t.shown(ctx, api.Query{Stale: true})
		if err != nil {
			return err
		}
		mismatch = t.ledger.check(shown)
		return mismatch
	})
	if mismatch != nil {
		return mismatch
	}
	return err
}

func (t *trial) compareNodeID(ctx context.Context) error {
	if !t.target.Server {
		return nil
	}
	self, selfErr := t.target.Client.Agent().Self(ctx)
	saved, err := os.ReadFile(filepath.Join(t.target.DataDir, "node-id"))
	if err := errors.Join(selfErr, err); err != nil {
		return err
	}
	if strings.TrimSpace(string(saved)) != self.Config.NodeID {
		return fmt.Errorf("node-id holds %q, and the node's ID is %s", saved, self.Config.NodeID)
	}
	return nil
}
