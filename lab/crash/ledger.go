//go:build linux

package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-registry/muster/api"
)

// An instance is what an agent shows of one service. The zero value is one that is absent.
type instance struct {
	// One registration writes its revision to the service and to both checks, so a torn one shows.
	Revision, FirstCheckRevision, SecondCheckRevision string
	// Of the first check.
	Status, Output string
	Maintenance    string
}

// A promise is what an agent may show of one service after a crash.
type promise struct {
	acknowledged instance
	inFlight     *instance
}

// ledger holds a promise for every service ID that is ever used.
type ledger map[string]*promise

// instances sorts an agent's answers by service. A check whose service is gone still makes an instance.
func instances(services map[string]api.AgentService, checks map[string]api.AgentCheck) map[string]instance {
	shown := map[string]instance{}
	for id, service := range services {
		shown[id] = instance{Revision: service.Meta["revision"]}
	}
	for id, check := range checks {
		i := shown[check.ServiceID]
		switch id {
		case firstCheck(check.ServiceID):
			i.FirstCheckRevision, i.Status, i.Output = check.Notes, check.Status, check.Output
		case secondCheck(check.ServiceID):
			i.SecondCheckRevision = check.Notes
		default:
			i.Maintenance += check.Notes
		}
		shown[check.ServiceID] = i
	}
	return shown
}

func firstCheck(service string) string  { return service + "-first" }
func secondCheck(service string) string { return service + "-second" }

// settle compares what an agent shows with the promises, and decides each write that was in flight.
func (l ledger) settle(shown map[string]instance, count *figures) (err error) {
	for id, i := range shown {
		if l[id] == nil {
			err = errors.Join(err, fmt.Errorf("%q was never written, and is %+v", id, i))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(l)) {
		p, i := l[id], shown[id]
		switch {
		case p.inFlight == nil && i == p.acknowledged:
		case p.inFlight != nil && i == p.acknowledged:
			count.absent++
		case p.inFlight != nil && i == *p.inFlight:
			count.whole++
		default:
			err = errors.Join(err, fmt.Errorf("%s is %+v; acknowledged was %+v, and in flight %+v", id, i, p.acknowledged, p.inFlight))
		}
		*p = promise{acknowledged: i}
	}
	return err
}
