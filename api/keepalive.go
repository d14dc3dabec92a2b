package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

const (
	// beatsPerTTL lets one heartbeat be lost, and the next be late, without an alarm.
	beatsPerTTL = 3
	// keepAliveTimeout bounds each call, so that a hung agent cannot hold up a shutdown for long.
	keepAliveTimeout = 3 * time.Second
	// keepAliveRetry is the longest wait after a heartbeat that failed.
	keepAliveRetry = time.Second
)

// KeepAlive keeps one instance registered, with a TTL check that it beats.
// Its fields must not change once a method has been called.
type KeepAlive struct {
	Agent Agent
	// Service gains the TTL check, with the ID "service:" and the instance's ID.
	Service ServiceRegistration
	// TTL is how long the instance passes after its last heartbeat.
	TTL time.Duration
	// DeregisterAfter, if set, has the agent remove an instance that stays critical so long.
	DeregisterAfter time.Duration

	// Health, if set, gives the result of each heartbeat; otherwise they all pass.
	// While it blocks no heartbeat is sent, so it must return when its context ends.
	Health func(context.Context) CheckUpdate
	// Changed, if set, has a heartbeat sent at once for each value received.
	Changed <-chan struct{}
	// OnError, if set, hears of each heartbeat that failed. Run goes on trying.
	OnError func(error)
}

func (k *KeepAlive) id() string      { return cmp.Or(k.Service.ID, k.Service.Name) }
func (k *KeepAlive) checkID() string { return "service:" + k.id() }

// Register registers the instance, which is critical until its first heartbeat.
// Run does so too; call this first to learn at once of a bad definition or token.
func (k *KeepAlive) Register(ctx context.Context) error {
	service := k.Service
	service.Checks = append(slices.Clip(service.Checks), CheckRegistration{
		CheckID: k.checkID(), TTL: Duration(k.TTL), DeregisterCriticalServiceAfter: Duration(k.DeregisterAfter),
	})
	ctx, cancel := context.WithTimeout(ctx, keepAliveTimeout)
	defer cancel()
	if err := k.Agent.RegisterService(ctx, service); err != nil {
		return fmt.Errorf("register %q: %w", k.id(), err)
	}
	return nil
}

// Deregister removes the instance. That the agent does not have it is no error.
func (k *KeepAlive) Deregister(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, keepAliveTimeout)
	defer cancel()
	if err := k.Agent.DeregisterService(ctx, k.id()); err != nil && StatusCode(err) != http.StatusNotFound {
		return fmt.Errorf("deregister %q: %w", k.id(), err)
	}
	return nil
}

// Run registers the instance and beats three times per TTL, registering it again
// whenever the agent has lost it. When ctx ends, it returns the result of Deregister.
func (k *KeepAlive) Run(ctx context.Context) error {
	if k.Agent.c == nil || k.Service.Name == "" || k.TTL <= 0 {
		return errors.New("a KeepAlive needs an Agent, a Service with a Name, and a TTL above zero")
	}
	changed, registered := k.Changed, false
	for ctx.Err() == nil {
		started, pause := time.Now(), k.TTL/beatsPerTTL
		var err error
		if registered, err = k.beat(ctx, registered); err != nil {
			pause = min(pause, keepAliveRetry)
			if k.OnError != nil {
				k.OnError(err)
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause - time.Since(started)):
		case _, open := <-changed:
			if !open {
				changed = nil
			}
		}
	}
	return k.Deregister(context.WithoutCancel(ctx))
}

// beat sends one heartbeat, and reports whether the agent has this definition of the instance.
func (k *KeepAlive) beat(ctx context.Context, registered bool) (bool, error) {
	update := CheckUpdate{Status: StatusPassing}
	if k.Health != nil {
		update = k.Health(ctx)
	}
	if ctx.Err() != nil {
		return registered, nil //nolint:nilerr // being stopped is no failure
	}
	// A registration that was abandoned halfway could arrive after the deregistration.
	ctx = context.WithoutCancel(ctx)
	if registered {
		if err := k.send(ctx, update); StatusCode(err) != http.StatusNotFound {
			return true, err
		}
	}
	if err := k.Register(ctx); err != nil {
		return false, err
	}
	return true, k.send(ctx, update)
}

func (k *KeepAlive) send(ctx context.Context, update CheckUpdate) error {
	ctx, cancel := context.WithTimeout(ctx, keepAliveTimeout)
	defer cancel()
	if err := k.Agent.UpdateCheck(ctx, k.checkID(), update); err != nil {
		return fmt.Errorf("heartbeat of %q: %w", k.id(), err)
	}
	return nil
}
