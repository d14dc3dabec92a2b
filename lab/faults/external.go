//go:build linux

package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/faults/internal/history"
)

// A key is an instance of keyService on an external node, and its value is its one tag.
const keyService, externalNode = "key", "external"

var keys = []string{"key-a", "key-b"}

// access makes one catalog write or consistent read through a node.
func (w *workload) access(ctx context.Context, n *node, random *rand.Rand, verb history.Verb) {
	wake.Wait(ctx, nil, between(random, 20*time.Millisecond, 400*time.Millisecond))
	w.accessing.RLock()
	defer w.accessing.RUnlock()
	if w.quiet.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if verb == history.Get {
		w.get(ctx, n) //nolint:errcheck // a read that fails says nothing, and is left out of the history
		return
	}

	a := history.Access{Op: history.Op{Verb: verb, Span: history.Span{From: w.record.now()}}, Node: n.Name, Key: keys[random.IntN(len(keys))]}
	var err error
	if random.IntN(8) == 0 {
		err = n.Client.Catalog().Deregister(ctx, api.CatalogDeregistration{Node: externalNode, ServiceID: a.Key})
	} else {
		a.Value = strconv.FormatUint(w.serial.Add(1), 10)
		service := &api.AgentService{ID: a.Key, Service: keyService, Tags: []string{a.Value}}
		err = n.Client.Catalog().Register(ctx, api.CatalogRegistration{Node: externalNode, Address: "127.0.0.1", Service: service})
	}
	a.To, a.Outcome = w.record.now(), outcome(err)
	w.record.access(a)
}

// get reads every key at once, and records that.
func (w *workload) get(ctx context.Context, n *node) (map[string]string, error) {
	from := w.record.now()
	services, _, err := n.Client.Catalog().Service(ctx, keyService, api.Query{Consistent: true})
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, service := range services {
		values[service.ServiceID] = strings.Join(service.ServiceTags, ",")
	}
	w.recordAll(n, history.Get, from, history.Done, values)
	return values, nil
}

// recordAll records an Access, which ends now, to every key. A snapshot bears on the stored keys too.
func (w *workload) recordAll(n *node, verb history.Verb, from time.Duration, result history.Outcome, values map[string]string) {
	op := history.Op{Verb: verb, Span: history.Span{From: from, To: w.record.now()}, Outcome: result}
	if verb != history.Get {
		w.record.keyAccess(history.KeyAccess{Op: op, Node: n.Name})
	}
	for _, key := range keys {
		w.record.access(history.Access{Op: op, Node: n.Name, Key: key, Value: values[key]})
	}
}
