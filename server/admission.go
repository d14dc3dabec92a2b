package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/internal/serverauth"
	"github.com/muster-registry/muster/server/rpc"
)

// This file decides who is given the servers' secret. applicant.go is the other side.

// maxFingerprints bounds one request. A server has an agent token and an initial management token.
const maxFingerprints = 4

// Prove takes another server's proof of the secret, and gives this one's.
func (s *service) Prove(stream pb.Registry_ProveServer) error { return rpc.AnswerProof(stream) }

// RequestSecret admits a server for its certificate or its token. While ACLs are off, it needs neither.
func (s *service) RequestSecret(ctx context.Context, request *pb.SecretRequest) (*pb.ServerSecret, error) {
	if err := rpc.RequireCertificate(ctx); err != nil {
		return nil, err
	}
	if len(request.Fingerprints) > maxFingerprints {
		return nil, catalog.Invalidf("the request names %d tokens; the limit is %d", len(request.Fingerprints), maxFingerprints)
	}
	secret, err := s.secretToGive()
	if err != nil || !s.acl.Load().Enabled || s.verifiesServers() {
		return secret, err
	}
	if !s.ready.Load() {
		return nil, errNotCaughtUp
	}
	token, err := s.admittingToken(request.Fingerprints)
	if err != nil {
		return nil, err
	}
	fingerprint := serverauth.Fingerprint(token)
	secret.Fingerprint = fingerprint[:]
	secret.Key, err = serverauth.Seal(serverauth.Key(secret.Key), token)
	return secret, err
}

// secretToGive is the required secret or, until there is one, the leader's.
func (s *Server) secretToGive() (*pb.ServerSecret, error) {
	required, o := s.secret.Required(), s.inOffice()
	key, held := s.secret.Key()
	switch {
	case held && required:
		return &pb.ServerSecret{Key: key[:], Required: true}, nil
	case held && o != nil:
		return &pb.ServerSecret{Key: key[:], Term: o.term}, nil
	}
	return nil, rpc.ErrNotLeader
}

func (s *Server) verifiesServers() bool {
	return s.options.Port.Security != nil && s.options.Port.Security.VerifiesServers()
}

// admittingToken finds the token with acl:write among those that have the fingerprints.
func (s *Server) admittingToken(fingerprints [][]byte) (secret string, err error) {
	if len(fingerprints) == 0 {
		return "", fmt.Errorf("%w: it has no token", acl.ErrPermissionDenied)
	}
	// Every token is hashed, so strangers get one core at most.
	s.tokenSearch.Lock()
	defer s.tokenSearch.Unlock()
	state := s.Catalog()
	err = fmt.Errorf("its token: %w", acl.ErrNotFound)
	for token := range state.Tokens() {
		fingerprint := serverauth.Fingerprint(token.SecretId)
		if !slices.ContainsFunc(fingerprints, func(given []byte) bool { return bytes.Equal(given, fingerprint[:]) }) {
			continue
		}
		var who *caller
		if who, err = s.authenticate(state, token.SecretId); err == nil {
			err = who.Require(acl.ACL, "", acl.Write)
		}
		if err == nil {
			return token.SecretId, nil
		}
	}
	return "", err
}

// admitPeer gives the secret to the server at an address, on an operator's word. The leader then adds it as any other.
func (s *Server) admitPeer(ctx context.Context, address string) error {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return catalog.Invalidf("the address %.64q is not an IP address with the server's port, such as 10.0.0.4:8300", address)
	}
	listed := func(member Member) bool { return member.Status == Alive && member.ServerAddress() == parsed }
	if !slices.ContainsFunc(s.members.Load().servers, listed) {
		return fmt.Errorf("%w: gossip has no living server at %s; start it first", rpc.ErrNotFound, parsed)
	}
	if err := s.giveSecret(ctx, parsed.String()); errors.Is(err, rpc.ErrNotLeader) {
		return err
	} else if err != nil {
		return catalog.Invalidf("cannot admit the server at %s: %s", parsed, err.Error())
	}
	s.logger.Warn("an operator has admitted a server", "address", parsed.String())
	return nil
}

func (s *Server) giveSecret(ctx context.Context, address string) error {
	secret, err := s.secretToGive()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, raftCallTimeout)
	defer cancel()
	return s.options.Peers.GiveSecret(ctx, address, secret)
}
