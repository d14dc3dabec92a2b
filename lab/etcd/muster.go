//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/lab/internal/rig"
)

type muster struct {
	cluster *rig.Cluster
	client  *api.Client
}

func startMuster(ctx context.Context, dir, binary string) (store, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	cluster, err := rig.New(dir, rig.Options{Binary: binary, Servers: 3})
	if err != nil {
		return nil, err
	}
	if err := cluster.Start(ctx); err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	leader, err := cluster.Leader(ctx)
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	servers := cluster.Servers()
	m := muster{cluster, servers[(slices.Index(servers, leader)+1)%len(servers)].Client}
	if err := m.put(ctx, "ready"); err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return m, nil
}

func (m muster) put(ctx context.Context, key string) error {
	return m.client.KV().Put(ctx, api.KVPair{Key: key, Value: []byte(value)})
}

func (m muster) get(ctx context.Context, key string) error {
	_, _, err := m.client.KV().Get(ctx, key, api.Query{Consistent: true})
	return err
}

func (m muster) pass(ctx context.Context, _ string) error {
	lock, err := m.client.Lock(ctx, api.LockOptions{Key: "lock"})
	if err != nil {
		return err
	}
	return lock.Unlock(ctx)
}

func (m muster) close() error { return m.cluster.Close() }
