package server

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/rpc"
)

const maxCachedCallers = 50_000

// caller is a token with its rules compiled.
type caller struct {
	*acl.Authorizer
	rights *pb.Rights
	hash   uint64
}

// anyone is every caller while ACLs are off.
var anyone = &caller{Authorizer: acl.AllowAll()}

// aclVersion names one state of the tokens, roles and policies. A restore can bring an index back with other rules.
type aclVersion struct {
	epoch, index uint64
	defaultAllow bool
}

// callers caches compiled rules for one aclVersion.
type callers struct {
	mu       sync.Mutex
	version  aclVersion
	bySecret map[string]*caller
}

// liveToken finds a token that has not expired. No secret at all is the anonymous token's.
func liveToken(state *catalog.State, secret string) *pb.Token {
	token := state.TokenBySecret(cmp.Or(secret, acl.AnonymousSecret))
	if expired(token) {
		return nil
	}
	return token
}

func expired(token *pb.Token) bool {
	return token.GetExpirationTime() != 0 && time.Now().UnixNano() >= token.ExpirationTime
}

// authenticate returns acl.ErrNotFound for an unknown secret, which is the last word only on the leader.
func (s *Server) authenticate(state *catalog.State, secret string) (*caller, error) {
	if !s.acl.Load().Enabled {
		return anyone, nil
	}
	token := liveToken(state, secret)
	if token == nil {
		return nil, acl.ErrNotFound
	}
	version := aclVersion{state.Epoch, state.ACLIndex, s.acl.Load().DefaultAllow}
	if who := s.callers.get(version, secret); who != nil {
		return who, nil
	}
	rights := state.Rights(token, s.options.Datacenter)
	rights.DefaultAllow = version.defaultAllow
	authorizer, err := acl.Compile(rights)
	if err != nil {
		return nil, err
	}
	who := &caller{authorizer, rights, catalog.HashRights(rights)}
	s.callers.put(version, secret, who)
	return who, nil
}

func (c *callers) get(version aclVersion, secret string) *caller {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.version != version {
		return nil
	}
	return c.bySecret[secret]
}

func (c *callers) put(version aclVersion, secret string, who *caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.version != version || c.bySecret == nil || len(c.bySecret) >= maxCachedCallers {
		c.version, c.bySecret = version, map[string]*caller{}
	}
	c.bySecret[secret] = who
}

// Resolve tells an agent what a token may do.
func (s *service) Resolve(ctx context.Context, request *pb.ResolveRequest) (*pb.ResolveReply, error) {
	if !s.acl.Load().Enabled {
		return nil, acl.ErrDisabled
	}
	if s.ready.Load() && !request.Relayed {
		if reply, err := s.resolve(request.Token); reply.GetRights() != nil || err != nil {
			return reply, err
		}
	}
	return onLeader(ctx, s.Server, request.Relayed, func(*office) (*pb.ResolveReply, error) {
		return s.resolve(request.Token)
	}, func(ctx context.Context, leader *rpc.Link) (*pb.ResolveReply, error) {
		return leader.Resolve(ctx, &pb.ResolveRequest{Token: request.Token, Relayed: true})
	})
}

func (s *Server) resolve(secret string) (*pb.ResolveReply, error) {
	state := s.Catalog()
	who, err := s.authenticate(state, secret)
	if errors.Is(err, acl.ErrNotFound) {
		return &pb.ResolveReply{}, nil
	} else if err != nil {
		return nil, err
	}
	reply := &pb.ResolveReply{Rights: who.rights}
	if expiry := state.Token(who.Accessor()).GetExpirationTime(); expiry != 0 {
		reply.ExpiresIn = max(expiry-time.Now().UnixNano(), 1)
	}
	return reply, nil
}
