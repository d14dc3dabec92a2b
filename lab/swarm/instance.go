//go:build linux

package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	// One instance in ttlEvery has a TTL check, and the rest a probe.
	ttlEvery = 5
	// A probe's result that changes nothing never leaves its agent. So only changes are
	// simulated, and the interval is longer than a run, so that no result is overdue.
	probeInterval = 24 * time.Hour
)

// instance is a service with one check.
type instance struct {
	agent              *agent
	service, id, check string
	beats              bool

	mu       sync.Mutex
	status   pb.Status
	lastBeat time.Time // taken before the beat, so that an expiry never looks earlier than it was
	silent   bool      // it has stopped beating for good
}

// impatient has ended, so a beat that is given it takes effect and does not wait for its commit.
var impatient = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// beat renews the check with the status that it has.
func (i *instance) beat() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.beatLocked()
}

func (i *instance) beatLocked() error {
	if i.silent {
		return nil
	}
	i.lastBeat = time.Now()
	if err := i.agent.state.Beat(impatient, anyone, i.check, i.status, ""); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// next is the status to change to: warning for passing, and passing for warning.
func (i *instance) next() pb.Status {
	i.mu.Lock()
	defer i.mu.Unlock()
	return pb.Status_PASSING + pb.Status_WARNING - i.status
}

func (i *instance) report(status pb.Status) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.status = status
	if i.beats {
		return i.beatLocked()
	}
	i.agent.probes.reporter(i.check)(checks.Result{Status: status})
	return nil
}

// fallSilent returns the time of its last beat.
func (i *instance) fallSilent() time.Time {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.silent = true
	return i.lastBeat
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
