//go:build linux

package main

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/google/uuid"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/faults/internal/history"
)

// These are the requests that a service makes of its agent. Each is recorded.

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

func (s *service) registration() api.ServiceRegistration {
	service := api.ServiceRegistration{ID: s.serviceID, Name: serviceName, Port: s.port}
	check := api.CheckRegistration{CheckID: s.serviceID, Status: api.StatusPassing}
	switch {
	case s.TTL > 0:
		check.TTL = api.Duration(s.TTL)
	case s.Timeout > 0:
		check.HTTP = s.targets.url(s.Instance)
		check.Interval = api.Duration(probeEvery)
		check.Timeout = api.Duration(s.Timeout)
	default:
		return service
	}
	service.Check = &check
	return service
}

func (s *service) register(ctx context.Context) history.Outcome {
	s.outwaitQuiet(ctx)
	return s.record.perform(s.Instance, history.Register, func() history.Outcome {
		return localOutcome(s.agent().RegisterService(ctx, s.registration()))
	})
}

// beat goes on for a time, or until the agent does not know the check.
func (s *service) beat(ctx context.Context, length time.Duration) {
	var err error
	for end := time.Now().Add(length); api.StatusCode(err) != http.StatusNotFound && (time.Now().Before(end) || s.quiet.Load()); {
		s.record.perform(s.Instance, history.Beat, func() history.Outcome {
			err = s.agent().Pass(ctx, s.serviceID, "")
			return localOutcome(err)
		})
		if !wake.Wait(ctx, nil, s.TTL/4) {
			return
		}
	}
}

// insist repeats a request until the agent has done it, or does not know the service.
func (s *service) insist(ctx context.Context, i *history.Instance, verb history.Verb, request func() error) {
	for {
		s.outwaitQuiet(ctx)
		var err error
		s.record.perform(i, verb, func() history.Outcome {
			err = request()
			return localOutcome(err)
		})
		if err == nil || api.StatusCode(err) == http.StatusNotFound || !s.node.member.Load() || !wake.Wait(ctx, nil, retryEvery) {
			return
		}
	}
}

func (s *service) deregister(ctx context.Context) {
	s.insist(ctx, s.Instance, history.Deregister, func() error { return s.node.Client.Agent().DeregisterService(ctx, s.serviceID) })
}

// maintain takes Maintain or Resume.
func (s *service) maintain(ctx context.Context, verb history.Verb) {
	s.insist(ctx, s.Instance, verb, func() error {
		return s.node.Client.Agent().SetServiceMaintenance(ctx, s.serviceID, verb == history.Maintain, "")
	})
}

// move registers the service again at the next port, which removes the Instance at this one.
func (s *service) move(ctx context.Context) {
	old := s.Instance
	defer s.retire(old)
	s.open(s.port+1, s.TTL, s.Timeout)
	s.insist(ctx, old, history.Deregister, func() (err error) {
		s.record.perform(s.Instance, history.Register, func() history.Outcome {
			err = s.agent().RegisterService(ctx, s.registration())
			return localOutcome(err)
		})
		return err
	})
}
