//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/faults/internal/history"
)

// poll makes one read. A refusal breaks no promise, and is not recorded.
func (w *workload) poll(ctx context.Context, n *node, random *rand.Rand, mode history.Mode) {
	wake.Wait(ctx, nil, between(random, 50*time.Millisecond, 350*time.Millisecond))
	if read, err := w.read(ctx, n, mode, 0); err == nil {
		w.record.read(read)
	}
}

// watch follows the service until it loses its agent. As real clients do, it ignores an answer whose index did not move.
func (w *workload) watch(ctx context.Context, n *node) {
	for index := uint64(0); ; {
		read, err := w.read(ctx, n, history.Watch, index)
		switch {
		case err == nil:
			w.record.read(read)
			if read.Index != index {
				index = read.Index
				w.record.watch(n.Name, read.Listing)
			}
		case api.StatusCode(err) == 0:
			w.record.watch(n.Name, nil)
			wake.Wait(ctx, nil, retryEvery)
			return
		default:
			wake.Wait(ctx, nil, retryEvery)
		}
	}
}

func (w *workload) read(ctx context.Context, n *node, mode history.Mode, index uint64) (read history.Read, err error) {
	read = history.Read{Node: n.Name, Mode: mode, Span: history.Span{From: w.record.now()}}
	// The time that the harness takes to decode an answer is not the agent's.
	var arrived atomic.Int64
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { arrived.Store(int64(w.record.now())) }})
	defer func() { read.To = time.Duration(arrived.Load()) }()
	if mode == history.Local {
		read.Listing, err = n.localListing(ctx)
		return read, err
	}
	query := api.Query{Consistent: mode == history.Consistent, Stale: mode == history.Stale, Cached: mode == history.Cached, Index: index}
	entries, meta, err := n.Client.Health().Service(ctx, serviceName, query)
	read.Index, read.Listing = meta.Index, history.Listing{}
	for _, entry := range entries {
		// An instance that is listed without its check would be served as passing.
		read.Listing[instanceID(entry.Service.ID, entry.Service.Port)] = !slices.ContainsFunc(entry.Checks, fails)
	}
	return read, err
}

func fails(check api.HealthCheck) bool { return check.Status != api.StatusPassing }

// localListing does without the api package, which does not say whether this answer was filtered. It is while a restarted
// agent has no server to resolve the token, and acl.down_policy decides.
func (n *node) localListing(ctx context.Context) (history.Listing, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.URL()+"/v1/agent/health/service/name/"+serviceName+"?token="+managementToken, nil)
	if err != nil {
		return nil, err
	}
	response, err := n.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	// The status code is the worst instance's health, so only the type tells a listing from a refusal.
	if response.Header.Get("Content-Type") != "application/json" || response.Header.Get("X-Consul-Results-Filtered-By-ACLs") == "true" {
		return nil, fmt.Errorf("the answer, %s, is a refusal or is filtered", response.Status)
	}
	var instances []api.LocalHealth
	err = json.NewDecoder(response.Body).Decode(&instances)
	listing := history.Listing{}
	for _, instance := range instances {
		listing[instanceID(instance.Service.ID, instance.Service.Port)] = instance.AggregatedStatus == api.StatusPassing
	}
	return listing, err
}
