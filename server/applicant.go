package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/server/internal/serverauth"
	"github.com/muster-registry/muster/server/rpc"
)

// This file is how a server comes by the servers' secret. admission.go is the other side.

const (
	applyEvery, applyAfterRefusal = 100 * time.Millisecond, time.Second
	// A founding server is refused until its first leader calls, so only a refusal that lasts is told of.
	refusalGrace = 2 * time.Second
	// complainEvery is how often a trouble that lasts is logged.
	complainEvery = time.Minute
)

// GiveSecret takes the secret from a leader. Until it has one that is required, a server takes its caller on trust.
func (s *service) GiveSecret(ctx context.Context, secret *pb.ServerSecret) (*pb.SecretStored, error) {
	if err := rpc.RequireCertificate(ctx); err != nil {
		return nil, err
	}
	key, err := serverauth.ParseKey(secret.Key)
	if err == nil {
		err = s.storeSecret(key, secret)
	}
	if err != nil {
		return nil, catalog.Invalidf("%w", err)
	}
	return &pb.SecretStored{}, nil
}

func (s *Server) storeSecret(key serverauth.Key, given *pb.ServerSecret) error {
	if given.Required {
		return s.secret.Require(key)
	}
	return s.secret.Offer(key, given.Term)
}

// Refusal says why the cluster does not let this server in. It is nil unless that has gone on for a while.
func (s *Server) Refusal() error {
	if refusal := s.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// obtainSecret returns once this server has the secret that its cluster requires.
func (s *Server) obtainSecret(ctx context.Context) {
	defer s.refusal.Store(nil)
	var refusedSince, complained time.Time
	for wait := applyEvery; !s.secret.Required() && wake.Wait(ctx, s.secret.Changed(), wait); {
		err := s.applyForSecret(ctx)
		if err == nil {
			wait, refusedSince = applyEvery, time.Time{}
			s.refusal.Store(nil)
			continue
		}
		if refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		if time.Since(refusedSince) < refusalGrace {
			continue
		}
		wait = applyAfterRefusal
		s.refusal.Store(&err)
		if time.Since(complained) > complainEvery {
			complained = time.Now()
			s.logger.Error(err.Error())
		}
	}
}

// applyForSecret returns nil unless it was refused, or cannot store the secret.
func (s *Server) applyForSecret(ctx context.Context) (refusal error) {
	if key, held := s.secret.Key(); held && s.Catalog().Level >= catalog.LevelAdmission {
		return s.secret.Require(key)
	}
	if s.raft.State() == raft.Leader {
		return nil // it makes its own
	}
	for _, link := range s.peerLinks() {
		if link.Proven() {
			return nil
		}
	}
	for _, link := range s.peerLinks() {
		switch err := s.requestSecret(ctx, link); {
		case err == nil:
			return nil
		case rpc.Final(err) || errors.Is(err, errUnsealed):
			refusal = s.explainRefusal(link, err)
		default:
			s.logger.Debug("a server has no secret to give", "server", link.Server.Name, "error", err)
		}
	}
	return refusal
}

var errUnsealed = errors.New("its ACLs are off, so it cannot show that it is of this server's cluster")

func (s *Server) requestSecret(ctx context.Context, link *rpc.Link) error {
	request, tokens := &pb.SecretRequest{}, s.options.Tokens()
	for _, token := range tokens {
		fingerprint := serverauth.Fingerprint(token)
		request.Fingerprints = append(request.Fingerprints, fingerprint[:])
	}
	ctx, cancel := context.WithTimeout(ctx, raftCallTimeout)
	defer cancel()
	secret, err := link.RequestSecret(ctx, request)
	if err != nil {
		return err
	}
	key, err := s.openSecret(secret, tokens)
	if err != nil {
		return err
	}
	if err := s.storeSecret(key, secret); err != nil {
		s.logger.Error("cannot take the servers' secret", "from", link.Server.Name, "error", err)
		return err
	}
	s.logger.Info("admitted to the cluster", "by", link.Server.Name)
	return nil
}

func (s *Server) openSecret(secret *pb.ServerSecret, tokens []string) (serverauth.Key, error) {
	for _, token := range tokens {
		if fingerprint := serverauth.Fingerprint(token); bytes.Equal(fingerprint[:], secret.Fingerprint) {
			return serverauth.Unseal(secret.Key, token)
		}
	}
	// A stranger's cluster would take in anyone, and get this server's tokens.
	if s.acl.Load().Enabled && !s.verifiesServers() {
		return serverauth.Key{}, errUnsealed
	}
	return serverauth.ParseKey(secret.Key)
}

func (s *Server) explainRefusal(link *rpc.Link, cause error) error {
	return fmt.Errorf("this server has not been admitted to the cluster of %s: %s; it needs a server certificate that the cluster verifies, "+
		"or acl.tokens.agent or initial_management with acl:write, or an operator's `muster operator raft admit-peer -address=%s`",
		link.Server.Name, cause.Error(), s.options.Address)
}
