//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/muster-registry/muster/lab/internal/rig"
)

var etcdHosts = []string{"127.19.79.1", "127.19.79.2", "127.19.79.3"}

type etcd struct {
	members []*exec.Cmd
	client  *clientv3.Client
}

func startEtcd(ctx context.Context, dir, binary string) (_ store, err error) {
	e := &etcd{}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.close())
		}
	}()
	var peers, endpoints []string
	for _, host := range etcdHosts {
		peers, endpoints = append(peers, fmt.Sprintf("%s=http://%[1]s:2380", host)), append(endpoints, "http://"+host+":2379")
	}
	for i, host := range etcdHosts {
		peer := "http://" + host + ":2380"
		member := exec.CommandContext(ctx, binary, "--name", host, "--data-dir", filepath.Join(dir, host), "--initial-cluster", strings.Join(peers, ","),
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--listen-client-urls", endpoints[i], "--advertise-client-urls", endpoints[i])
		if err := member.Start(); err != nil {
			return nil, err
		}
		e.members = append(e.members, member)
	}
	if e.client, err = clientv3.New(clientv3.Config{Endpoints: endpoints}); err != nil {
		return nil, err
	}
	return e, rig.Await(ctx, "a follower of etcd", time.Minute, func(ctx context.Context) error { return e.useFollower(ctx, endpoints) })
}

func (e *etcd) useFollower(ctx context.Context, endpoints []string) error {
	for _, endpoint := range endpoints {
		status, err := e.client.Status(ctx, endpoint)
		if err != nil {
			return err
		}
		if status.Leader != 0 && status.Leader != status.Header.MemberId {
			e.client.SetEndpoints(endpoint)
			return e.put(ctx, "ready")
		}
	}
	return errors.New("there is no leader")
}

func (e *etcd) put(ctx context.Context, key string) error {
	_, err := e.client.Put(ctx, key, value)
	return err
}

func (e *etcd) get(ctx context.Context, key string) error {
	_, err := e.client.Get(ctx, key)
	return err
}

func (e *etcd) pass(ctx context.Context, _ string) error {
	session, err := concurrency.NewSession(e.client)
	if err != nil {
		return err
	}
	lock := concurrency.NewMutex(session, "lock")
	return errors.Join(lock.Lock(ctx), lock.Unlock(ctx), session.Close())
}

func (e *etcd) close() (err error) {
	if e.client != nil {
		err = e.client.Close()
	}
	for _, member := range e.members {
		killErr := member.Process.Kill()
		_, waitErr := member.Process.Wait()
		err = errors.Join(err, killErr, waitErr)
	}
	return err
}
