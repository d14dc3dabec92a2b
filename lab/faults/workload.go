//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/faults/internal/history"
)

const (
	serviceName = "web"
	// servicesPerNode is how many instances a node has at a time. The first of them live long.
	servicesPerNode = 3
	retryEvery      = 100 * time.Millisecond
)

// workload is the clients. Those of an agent set no timeout, so an answer or the process's death bounds when each request took effect.
type workload struct {
	record *recorder
	nodes  []*node
	// quiet stops all changes but heartbeats and expiries, so that the cluster can come to rest.
	quiet atomic.Bool
	// accessing is held for reading during each Access.
	accessing sync.RWMutex
	serial    atomic.Uint64
}

// run returns when ctx has ended and every client has stopped.
func (w *workload) run(ctx context.Context, seed uint64) {
	var clients sync.WaitGroup
	defer clients.Wait()
	var stream uint64
	spawn := func(n *node, step func(*rand.Rand)) {
		stream++
		random := rand.New(rand.NewPCG(seed, stream))
		clients.Go(func() {
			for ctx.Err() == nil {
				if n.member.Load() {
					step(random)
				} else {
					wake.Wait(ctx, nil, retryEvery)
				}
			}
		})
	}
	for _, n := range w.nodes {
		for slot := range servicesPerNode {
			spawn(n, func(random *rand.Rand) { w.serve(ctx, n, random, slot == 0) })
		}
		for _, mode := range []history.Mode{history.Default, history.Consistent, history.Stale, history.Cached, history.Local} {
			spawn(n, func(random *rand.Rand) { w.poll(ctx, n, random, mode) })
		}
		spawn(n, func(*rand.Rand) { w.watch(ctx, n) })
		spawn(n, func(random *rand.Rand) { w.access(ctx, n, random, history.Put) })
		spawn(n, func(random *rand.Rand) { w.access(ctx, n, random, history.Get) })
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

// outcome is that of a write to the servers, of which a 5xx says nothing.
func outcome(err error) history.Outcome {
	switch code := api.StatusCode(err); {
	case err == nil:
		return history.Done
	case code/100 == 4, errors.Is(err, syscall.ECONNREFUSED):
		return history.Refused
	default:
		return history.Unknown
	}
}

// localOutcome is that of a write to an agent's own state.
func localOutcome(err error) history.Outcome {
	if api.StatusCode(err) == http.StatusInternalServerError {
		return history.Unsaved
	}
	return outcome(err)
}

// service is the client of one instance.
type service struct {
	*workload
	*history.Instance
	node  *node
	token api.ACLToken // empty unless it has its own
}

// serve is the life of one instance: it registers, beats, may fall silent or lose its token, and deregisters.
func (w *workload) serve(ctx context.Context, n *node, random *rand.Rand, steady bool) {
	if !wake.Wait(ctx, nil, between(random, retryEvery, 4*retryEvery)) || w.quiet.Load() {
		return
	}
	ttl := between(random, time.Second, 2*time.Second).Round(100 * time.Millisecond)
	s := &service{workload: w, node: n, Instance: &history.Instance{ID: fmt.Sprintf("%s.%d", n.Name, w.serial.Add(1)), Node: n.Name, TTL: ttl}}
	w.record.add(s.Instance)
	defer w.record.retire(s.Instance)

	ownToken := !steady && random.IntN(4) == 0
	if ownToken && s.grant(ctx) != history.Done {
		return
	}
	if registered := s.register(ctx); registered == history.Refused || registered == history.Unsaved {
		s.revoke(ctx)
		return
	}
	if steady {
		s.beat(ctx, between(random, 10*time.Second, 30*time.Second))
	}
	s.beat(ctx, between(random, 0, 2*time.Second))
	for !steady && random.IntN(2) == 0 && wake.Wait(ctx, nil, ttl+between(random, 0, 2*time.Second)) {
		s.beat(ctx, between(random, 0, time.Second))
	}
	if ownToken {
		s.revoke(ctx)
		s.beat(ctx, between(random, 0, 2*ttl))
	}
	s.deregister(ctx)
}

func (s *service) outwaitQuiet(ctx context.Context) {
	for s.quiet.Load() && ctx.Err() == nil {
		wake.Wait(ctx, nil, retryEvery)
	}
}

func (s *service) agent() api.Agent {
	return s.node.Client.WithToken(cmp.Or(s.token.SecretID, managementToken)).Agent()
}

func (s *service) grant(ctx context.Context) history.Outcome {
	s.token = api.ACLToken{
		AccessorID: uuid.NewString(), SecretID: uuid.NewString(), Description: s.ID,
		ServiceIdentities: []api.ACLServiceIdentity{{ServiceName: serviceName}},
	}
	return s.record.perform(s.Instance, history.Grant, func() history.Outcome {
		_, err := s.node.Client.ACL().CreateToken(ctx, s.token)
		return outcome(err)
	})
}

func (s *service) revoke(ctx context.Context) {
	if s.token.AccessorID != "" {
		s.outwaitQuiet(ctx)
		s.record.perform(s.Instance, history.Revoke, func() history.Outcome {
			return outcome(s.node.Client.ACL().DeleteToken(ctx, s.token.AccessorID))
		})
	}
}

func (s *service) register(ctx context.Context) history.Outcome {
	s.outwaitQuiet(ctx)
	return s.record.perform(s.Instance, history.Register, func() history.Outcome {
		check := &api.CheckRegistration{CheckID: s.ID, TTL: api.Duration(s.TTL), Status: "passing"}
		return localOutcome(s.agent().RegisterService(ctx, api.ServiceRegistration{ID: s.ID, Name: serviceName, Check: check}))
	})
}

// beat goes on for a time, or until the agent does not know the check.
func (s *service) beat(ctx context.Context, length time.Duration) {
	var err error
	for end := time.Now().Add(length); api.StatusCode(err) != http.StatusNotFound && (time.Now().Before(end) || s.quiet.Load()); {
		s.record.perform(s.Instance, history.Beat, func() history.Outcome {
			err = s.agent().Pass(ctx, s.ID, "")
			return localOutcome(err)
		})
		if !wake.Wait(ctx, nil, s.TTL/4) {
			return
		}
	}
}

// deregister tries until the agent surely lacks the instance.
func (s *service) deregister(ctx context.Context) {
	for {
		s.outwaitQuiet(ctx)
		var err error
		s.record.perform(s.Instance, history.Deregister, func() history.Outcome {
			err = s.node.Client.Agent().DeregisterService(ctx, s.ID)
			return localOutcome(err)
		})
		if err == nil || api.StatusCode(err) == http.StatusNotFound || !s.node.member.Load() || !wake.Wait(ctx, nil, retryEvery) {
			return
		}
	}
}
