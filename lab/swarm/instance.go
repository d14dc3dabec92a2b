//go:build linux

package main

import (
	"sync"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	checkPrefix = "service:"
	// One instance in ttlEvery has a TTL check, and the rest a probe.
	ttlEvery = 5
	// A probe's result that changes nothing never leaves its agent. So only changes are
	// simulated, and the interval is longer than a run, so that no result is overdue.
	probeInterval = 24 * time.Hour
)

// All instances have the same.
var (
	tags = []string{"v1", "blue"}
	meta = map[string]string{"zone": "a"}
)

// instance is a service with one check.
type instance struct {
	agent              *agent
	number             int // on its agent
	service, id, check string

	mu       sync.Mutex
	status   pb.Status
	silent   bool      // it has stopped beating for good
	lastBeat time.Time // taken before the beat, so that an expiry never looks earlier than it was
}

func (i *instance) beats() bool { return i.number%ttlEvery == 0 }

func (i *instance) port() int { return 8000 + i.number }

// beat renews the check with the status that it has.
func (i *instance) beat() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.reportLocked()
}

func (i *instance) report(status pb.Status) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.status = status
	return i.reportLocked()
}

func (i *instance) reportLocked() error {
	if i.silent {
		return nil
	}
	i.lastBeat = time.Now()
	return i.agent.state.report(i, i.status)
}

// next is the status to change to: warning for passing, and passing for warning.
func (i *instance) next() pb.Status {
	i.mu.Lock()
	defer i.mu.Unlock()
	return pb.Status_PASSING + pb.Status_WARNING - i.status
}

// fallSilent returns the time of its last beat.
func (i *instance) fallSilent() time.Time {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.silent = true
	return i.lastBeat
}
