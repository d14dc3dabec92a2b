package localstate

import (
	"cmp"
	"context"
	"crypto/subtle"
	"fmt"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// This file tells of tokens that no longer work, before a restart or a TTL does so less clearly.

const (
	// Stored tokens are looked at after a change of ACLs, and every reviewEvery for those that expire.
	reviewEvery = time.Minute
	// One look covers the changes of reviewPause.
	reviewPause = time.Second
)

// Resolver says what tokens may do.
type Resolver interface {
	// Enabled reports whether ACLs are on.
	Enabled() bool
	// Resolve's only error means that the token does not exist.
	Resolve(ctx context.Context, token string) (Caller, error)
}

// permission is what an item's token must be able to write: a service, or with no name the node.
type permission struct{ token, service string }

// ReviewTokens has the servers check again each listed item whose token seems to have lost its right, until ctx ends.
// They go on serving it, but refuse it as they would at the next start, so it shows wherever refusals do.
func (s *State) ReviewTokens(ctx context.Context, resolver Resolver) {
	for wake.Wait(ctx, s.wakeReview, reviewEvery) {
		if !resolver.Enabled() {
			continue
		}
		for needed, keys := range s.listedByPermission() {
			if !s.permits(ctx, resolver, needed) {
				s.doubt(keys)
			}
		}
		wake.Wait(ctx, nil, reviewPause)
	}
}

func (s *State) listedByPermission() map[permission][]catalog.ItemKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	listed := map[permission][]catalog.ItemKey{}
	add := func(key catalog.ItemKey, needed permission) {
		if it := s.tracker.items[key]; it != nil && it.held != 0 && it.refusal == "" {
			listed[needed] = append(listed[needed], key)
		}
	}
	for id, service := range s.live.services {
		add(catalog.ServiceKey(id), permission{s.tokenOf(service.Token, service.FromConfig), service.Service.Name})
	}
	for id, c := range s.live.checks {
		service := s.live.services[c.ServiceId]
		// A check that shares its service's token has nothing to add.
		if service == nil || c.Token != service.Token {
			add(catalog.CheckKey(id), permission{s.tokenOf(c.Token, c.FromConfig), service.GetService().GetName()})
		}
	}
	return listed
}

// tokenOf is the token with which an item is synced.
func (s *State) tokenOf(own string, fromConfig bool) string {
	return cmp.Or(own, s.options.Tokens.Registration(fromConfig))
}

func (s *State) permits(ctx context.Context, resolver Resolver, needed permission) bool {
	caller, err := resolver.Resolve(ctx, needed.token)
	switch {
	case err != nil:
		return false
	case caller.Unresolved:
		return true // a link that returns brings another look
	case needed.service == "":
		return caller.Rights.Allows(acl.Node, s.options.NodeName, acl.Write)
	}
	return caller.Rights.Allows(acl.Service, needed.service, acl.Write)
}

func (s *State) doubt(keys []catalog.ItemKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if it := s.tracker.items[key]; it != nil {
			it.doubted = true
			s.tracker.force(key)
		}
	}
	s.wakeSync.Wake()
}

// BeatRefused notes that a heartbeat was turned down for its token.
func (s *State) BeatRefused(id, token string, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beatRefused(id, token, cause)
}

func (s *State) beatRefused(id, token string, cause error) {
	c, now := s.live.checks[id], time.Now()
	if s.closed || !c.isTTL() {
		return
	}
	// Anyone can send a bad token. While the check is healthy, only its own is a sign of trouble.
	r := s.current(c, now)
	ownToken := c.Token != "" && subtle.ConstantTimeCompare([]byte(token), []byte(c.Token)) == 1
	it := s.tracker.item(catalog.CheckKey(id))
	if it.beatRefusal != "" || !ownToken && r.status != pb.Status_CRITICAL {
		return
	}
	it.beatRefusal = "its heartbeats are refused: " + cause.Error()
	s.options.Logger.Warn("a check's heartbeats are refused for their token", "check", id, "service", c.ServiceId, "reason", cause.Error())
	if c.result.status == pb.Status_CRITICAL {
		told := c.result
		told.output = s.withBeatRefusal(id, told.output)
		s.publishCheck(now, id, c.with(told))
		s.dirty(catalog.CheckKey(id))
		s.report()
	}
}

// withBeatRefusal starts a critical check's output with the reason, if any, that it cannot recover. Every node can read that.
func (s *State) withBeatRefusal(id, output string) string {
	it := s.tracker.items[catalog.CheckKey(id)]
	if it == nil || it.beatRefusal == "" {
		return output
	}
	return checks.Truncate(fmt.Sprintf("On %s, %s. %s", s.options.NodeName, it.beatRefusal, output), s.ownOutputLimit())
}

// forgetBeatRefusal is for a check that has had a good heartbeat, or a new definition.
func (s *State) forgetBeatRefusal(id string) {
	if it := s.tracker.items[catalog.CheckKey(id)]; it != nil {
		it.beatRefusal = ""
	}
}
