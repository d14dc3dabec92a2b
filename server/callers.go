package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/rpc"
)

const maxCachedCallers = 50_000

// caller is a token with its rules compiled.
type caller struct {
	*acl.Authorizer
	rights  *pb.Rights
	hash    uint64
	expires int64 // as in the token
	// version is the one in which the token was last seen to have these rights.
	version aclVersion
}

// anyone is every caller while ACLs are off.
var anyone = &caller{Authorizer: acl.AllowAll()}

// aclVersion names one state of the tokens, roles and policies. A restore can bring an index back with other rules.
type aclVersion struct {
	epoch, index uint64
	defaultAllow bool
}

// callers caches compiled rules.
type callers struct {
	mu       sync.Mutex
	bySecret map[string]*caller
	swept    aclVersion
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
	cached := s.callers.get(secret)
	if cached != nil && cached.version == version {
		return cached, nil
	}
	rights := state.Rights(token, s.options.Datacenter)
	rights.DefaultAllow = version.defaultAllow
	who := &caller{rights: rights, hash: catalog.HashRights(rights), expires: token.ExpirationTime, version: version}
	// Most changes are to other tokens, and compiling is what costs.
	if cached != nil && proto.Equal(cached.rights, rights) {
		who.Authorizer = cached.Authorizer
	} else {
		var err error
		if who.Authorizer, err = acl.Compile(rights); err != nil {
			return nil, err
		}
	}
	s.callers.put(secret, who)
	return who, nil
}

func (c *callers) get(secret string) *caller {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bySecret[secret]
}

func (c *callers) put(secret string, who *caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bySecret == nil || len(c.bySecret) >= maxCachedCallers {
		c.bySecret = map[string]*caller{}
	}
	c.bySecret[secret] = who
}

// sweep forgets the tokens that are gone.
func (c *callers) sweep(state *catalog.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if current := (aclVersion{epoch: state.Epoch, index: state.ACLIndex}); c.swept != current {
		c.swept = current
		maps.DeleteFunc(c.bySecret, func(secret string, _ *caller) bool { return liveToken(state, secret) == nil })
	}
}

// expiresIn is how long a caller's token has left, or 0 if it does not expire.
func (c *caller) expiresIn() time.Duration {
	if c.expires == 0 {
		return 0
	}
	return max(time.Until(time.Unix(0, c.expires)), 1)
}

// Resolve tells an agent what a token may do.
func (s *service) Resolve(ctx context.Context, request *pb.ResolveRequest) (*pb.ResolveReply, error) {
	if !s.acl.Load().Enabled {
		// The agent has ACLs on before its servers do.
		return &pb.ResolveReply{Rights: &pb.Rights{Rules: []string{acl.ManagementRules}, DefaultAllow: true}}, nil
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
	reply := &pb.ResolveReply{Rights: who.rights, ExpiresIn: int64(who.expiresIn())}
	if token := state.Token(who.Accessor()); token != nil {
		reply.Records = state.ACLRecordsOf(token)
	}
	return reply, nil
}
