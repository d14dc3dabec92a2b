package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/serverauth"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	applyEvery, applyAfterRefusal = 100 * time.Millisecond, time.Second
	// A founding server is refused until its first leader calls, so only a refusal that lasts is told of.
	refusalGrace = 2 * time.Second
)

var errUnsealed = errors.New("its ACLs are off, so it cannot show that it is of this server's cluster")

// Peer is a link to another server.
type Peer interface {
	Name() string
	Proven() bool
	RequestSecret(context.Context, *pb.SecretRequest, ...grpc.CallOption) (*pb.ServerSecret, error)
}

// ApplicantOptions are what an Applicant needs to know of its server.
type ApplicantOptions struct {
	// Address is the server's own, for the advice that it logs.
	Address string
	// Tokens gives the secrets, none of them empty, with which it may ask.
	Tokens func() []string
	// Peers lists the servers to ask. It is empty on a leader, which makes its own secret.
	Peers  func() []Peer
	Logger *slog.Logger
}

// Applicant gets the secret for its server.
type Applicant struct {
	options ApplicantOptions
	secret  *serverauth.Secret
	policy  Policy
	catalog *catalog.Current
	refusal atomic.Pointer[error]
}

// NewApplicant returns an Applicant that asks for nothing until Run.
func NewApplicant(options ApplicantOptions, secret *serverauth.Secret, policy Policy, current *catalog.Current) *Applicant {
	return &Applicant{options: options, secret: secret, policy: policy, catalog: current}
}

// Take stores the secret that a leader has sent. Until it has one that is required, a server takes its caller on trust.
func (a *Applicant) Take(secret *pb.ServerSecret) error {
	key, err := serverauth.ParseKey(secret.Key)
	if err == nil {
		err = a.store(key, secret)
	}
	if err != nil {
		return errkind.Invalidf("%w", err)
	}
	return nil
}

func (a *Applicant) store(key serverauth.Key, given *pb.ServerSecret) error {
	if given.Required {
		return a.secret.Require(key)
	}
	return a.secret.Offer(key, given.Term)
}

// Refusal says why the cluster does not let this server in. It is nil unless that has gone on for a while.
func (a *Applicant) Refusal() error {
	if refusal := a.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// Run returns once the server has the secret that its cluster requires, or ctx ends.
func (a *Applicant) Run(ctx context.Context) {
	defer a.refusal.Store(nil)
	complaint := rate.Sometimes{Interval: time.Minute}
	wait, lastUnrefused := applyEvery, time.Now()
	for !a.secret.Required() && wake.Wait(ctx, a.secret.Changed(), wait) {
		err := a.apply(ctx)
		switch {
		case err == nil:
			wait, lastUnrefused = applyEvery, time.Now()
			a.refusal.Store(nil)
		case time.Since(lastUnrefused) >= refusalGrace:
			wait = applyAfterRefusal
			a.refusal.Store(&err)
			complaint.Do(func() { a.options.Logger.Error(err.Error()) })
		}
	}
}

// apply returns nil unless it was refused, or cannot store the secret.
func (a *Applicant) apply(ctx context.Context) (refusal error) {
	if key, held := a.secret.Key(); held && a.catalog.State().Level >= catalog.LevelAdmission {
		return a.secret.Require(key)
	}
	peers := a.options.Peers()
	if slices.ContainsFunc(peers, Peer.Proven) {
		return nil
	}
	for _, peer := range peers {
		given, key, err := a.request(ctx, peer)
		switch {
		case err == nil:
			a.options.Logger.Info("admitted to the cluster", "by", peer.Name())
			return a.store(key, given)
		case rpc.Final(err) || errors.Is(err, errUnsealed):
			refusal = a.explain(peer, err)
		default:
			a.options.Logger.Debug("a server has no secret to give", "server", peer.Name(), "error", err)
		}
	}
	return refusal
}

func (a *Applicant) request(ctx context.Context, peer Peer) (given *pb.ServerSecret, key serverauth.Key, err error) {
	request, tokens := &pb.SecretRequest{}, a.options.Tokens()
	for _, token := range tokens {
		fingerprint := serverauth.Fingerprint(token)
		request.Fingerprints = append(request.Fingerprints, fingerprint[:])
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	given, err = peer.RequestSecret(ctx, request)
	if err != nil {
		return nil, key, err
	}
	key, err = a.open(given, tokens)
	return given, key, err
}

func (a *Applicant) open(given *pb.ServerSecret, tokens []string) (serverauth.Key, error) {
	for _, token := range tokens {
		if fingerprint := serverauth.Fingerprint(token); bytes.Equal(fingerprint[:], given.Fingerprint) {
			return serverauth.Unseal(given.Key, token)
		}
	}
	// A stranger's cluster would take in anyone, and get this server's tokens.
	if a.policy.needsToken() {
		return serverauth.Key{}, errUnsealed
	}
	return serverauth.ParseKey(given.Key)
}

func (a *Applicant) explain(peer Peer, cause error) error {
	return fmt.Errorf("this server has not been admitted to the cluster of %s: %s; it needs a server certificate that the cluster verifies, "+
		"or acl.tokens.agent or initial_management with acl:write, or an operator's `muster operator raft admit-peer -address=%s`",
		peer.Name(), cause.Error(), a.options.Address)
}
