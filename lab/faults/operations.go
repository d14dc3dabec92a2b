//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/faults/internal/history"
	"github.com/muster-registry/muster/lab/internal/rig"
)

// The faults here are an operator's doing, and follow docs/operations.md.

// erase kills a node and empties its data directory.
func (h *harness) erase(n *node) error {
	defer h.record.begin(history.Trouble{Harm: history.Wiped, Node: n.Name})()
	return errors.Join(h.kill(n), os.RemoveAll(n.DataDir))
}

func (h *harness) wipeAgent(ctx context.Context, hold func() error) error {
	n := h.victim(h.agents())
	h.describe("wipe %s", n.Name)
	if err := errors.Join(h.erase(n), hold()); err != nil {
		return err
	}
	return h.start(ctx, n)
}

func (h *harness) wipeServer(ctx context.Context, hold func() error) error {
	n := h.victim(h.servers())
	h.describe("wipe %s", n.Name)
	if err := errors.Join(h.erase(n), hold()); err != nil {
		return err
	}
	return h.rejoin(ctx, n)
}

func (h *harness) wipeRaft(ctx context.Context, hold func() error) error {
	n := h.victim(h.servers())
	h.describe("remove Raft's files from %s", n.Name)
	if err := errors.Join(h.kill(n), os.RemoveAll(filepath.Join(n.DataDir, "raft")), hold()); err != nil {
		return err
	}
	return h.rejoin(ctx, n)
}

// rejoin starts an empty server once the others have a leader. Raft is not safe if it votes before that.
func (h *harness) rejoin(ctx context.Context, n *node) error {
	if _, err := h.awaitLeader(ctx); err != nil {
		return err
	}
	if err := h.start(ctx, n); err != nil {
		return err
	}
	return h.awaitVoters(ctx)
}

func (c *cluster) awaitLeader(ctx context.Context) (leader *node, err error) {
	err = rig.Await(ctx, "a leader", c.patience, func(ctx context.Context) error {
		leader, _ = c.leader(ctx)
		if leader == nil {
			return errors.Join(errors.New("no server leads"), sleep(ctx, sampleEvery))
		}
		return nil
	})
	return leader, err
}

// awaitVoters waits until Raft's members are the present servers, each with a vote.
func (c *cluster) awaitVoters(ctx context.Context) error {
	return rig.Await(ctx, "every server to vote", c.patience, func(ctx context.Context) error {
		if err := sleep(ctx, sampleEvery); err != nil {
			return err
		}
		servers := c.servers()
		config, err := c.agents()[0].Client.Operator().RaftConfiguration(ctx, api.Query{})
		if err != nil {
			return err
		}
		for _, n := range servers {
			id, err := os.ReadFile(filepath.Join(n.DataDir, "node-id"))
			if err != nil {
				return err
			}
			votes := func(s api.RaftServer) bool { return s.Voter && s.ID == string(bytes.TrimSpace(id)) }
			if len(config.Servers) != len(servers) || !slices.ContainsFunc(config.Servers, votes) {
				return fmt.Errorf("the servers are %s, and Raft has %+v", names(servers...), config.Servers)
			}
		}
		return nil
	})
}

// replaceServer starts the spare, and then has a server leave, or kills it and removes it.
func (h *harness) replaceServer(ctx context.Context, _ func() error) error {
	old, graceful := h.victim(h.servers()), h.random.IntN(2) == 0
	spare := h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return !n.member.Load() })]
	h.describe("replace %s with %s (by leaving: %v)", old.Name, spare.Name, graceful)
	spare.member.Store(true)
	if err := h.rejoin(ctx, spare); err != nil {
		return err
	}

	defer h.record.begin(history.Trouble{Harm: history.Wiped, Node: old.Name})()
	if graceful {
		h.expectDown(old)
		if err := old.Client.Agent().Leave(ctx); err != nil {
			return fmt.Errorf("have %s leave: %w", old.Name, err)
		}
	}
	if err := h.erase(old); err != nil {
		return err
	}
	old.member.Store(false)
	err := rig.Await(ctx, old.Name+" to be removed", h.patience, func(ctx context.Context) error {
		through := h.agents()[0].Client
		listed, _, err := through.Catalog().Node(ctx, old.Name, api.Query{})
		if err != nil || listed == nil {
			return err
		}
		if !graceful {
			err = through.Agent().ForceLeave(ctx, old.Name, false)
		}
		return errors.Join(errors.New("it is in the catalog"), err, sleep(ctx, 4*sampleEvery))
	})
	if err != nil {
		return err
	}
	return h.awaitVoters(ctx)
}

// restore takes a snapshot, lets the workload go on, and puts the snapshot back.
func (h *harness) restore(ctx context.Context, hold func() error) error {
	n := h.victim(h.members())
	h.describe("save a snapshot through %s, and restore it", n.Name)
	defer h.record.begin(history.Trouble{Harm: history.Restored})()
	var archive []byte
	err := rig.Await(ctx, "a snapshot", h.patience, func(ctx context.Context) (err error) {
		from := h.record.now()
		if archive, err = n.Client.Operator().SaveSnapshot(ctx, api.Query{}); err == nil {
			h.work.recordAll(n, history.Save, from, history.Done, nil)
		}
		return err
	})
	if err := errors.Join(err, hold()); err != nil {
		return err
	}
	return rig.Await(ctx, "the restore", h.patience, func(ctx context.Context) error {
		from := h.record.now()
		err := n.Client.Operator().RestoreSnapshot(ctx, bytes.NewReader(archive))
		h.work.recordAll(n, history.Restore, from, outcome(err), nil)
		return err
	})
}
