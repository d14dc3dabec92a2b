//go:build linux

package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/agent/tokens"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/localstate"
)

var anyone = localstate.Caller{Rights: acl.AllowAll()}

// realState is the product's own local state and sync loop.
type realState struct {
	*localstate.State
	probes probes
}

// newRealState registers the agent's instances all at once, as its files would.
func newRealState(a *agent, ttl time.Duration) (*realState, error) {
	s := &realState{probes: probes{reports: map[string]func(checks.Result){}}}
	s.State = localstate.New(localstate.Options{
		NodeName: a.name, OutputLimit: 4096, OutputDelay: 5 * time.Minute,
		Clock: a.clock, Logger: slog.New(slog.DiscardHandler), Leases: a.client, Probes: &s.probes, Tokens: &tokens.Store{},
	}, noDisk{})
	s.Start(&pb.Node{Id: s.Identity().NodeId, Name: a.name, Address: a.address.String()})
	a.tasks.Go(func() { s.Run(a.ctx) })

	var definitions []localstate.Service
	for _, i := range a.instances {
		check := &api.CheckRegistration{Status: api.StatusPassing, TCP: "192.0.2.1:80", Interval: api.Duration(probeInterval)}
		if i.beats() {
			check = &api.CheckRegistration{Status: api.StatusPassing, TTL: api.Duration(ttl)}
		}
		registration := &api.ServiceRegistration{Name: i.service, ID: i.id, Port: i.port(), Tags: tags, Meta: meta, Check: check}
		definition, err := convert.Service(registration, convert.Source{FromConfig: true})
		if err != nil {
			return nil, err
		}
		definitions = append(definitions, definition)
	}
	return s, s.Reload(a.ctx, definitions, nil)
}

func (s *realState) secret() []byte { return s.Identity().Secret }

func (s *realState) unsynced() int {
	stats := s.Stats()
	return stats.Pending + stats.Refused
}

// impatient has ended, so a beat that is given it takes effect and does not wait for its commit.
var impatient = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (s *realState) report(i *instance, status pb.Status) error {
	if !i.beats() {
		s.probes.reporter(i.check)(checks.Result{Status: status})
		return nil
	}
	if err := s.Beat(impatient, anyone, i.check, status, ""); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// probes runs none, and keeps the way to report each one's results.
type probes struct {
	mu      sync.Mutex
	reports map[string]func(checks.Result)
}

func (p *probes) Start(check *pb.LocalCheck, _ checks.Standing, report func(checks.Result)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reports[check.Id] = report
}

func (p *probes) Stop(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.reports, id)
}

func (p *probes) reporter(id string) func(checks.Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reports[id]
}

// noDisk stores nothing.
type noDisk struct{}

func (noDisk) Commit(localstate.Writes) error { return nil }
func (noDisk) Close() error                   { return nil }
