package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/serverauth"
	"github.com/muster-registry/muster/server/internal/auth"
	"github.com/muster-registry/muster/server/internal/consensus"
	"github.com/muster-registry/muster/server/internal/servertest"
)

var must = servertest.Must

// host is a server of the cluster, with the tokens "admin" and "operator". It is also its own Raft and Courier, and a Peer.
type host struct {
	*Granter
	*servertest.Catalog
	term     *consensus.Term
	starting bool
	sent     *pb.ServerSecret
}

func (h *host) Term() *consensus.Term { return h.term }
func (h *host) CaughtUp() bool        { return !h.starting }
func (*host) Name() string            { return "host" }
func (*host) Proven() bool            { return false }

func (h *host) GiveSecret(_ context.Context, _ string, secret *pb.ServerSecret) error {
	h.sent = secret
	return nil
}

func (h *host) RequestSecret(_ context.Context, request *pb.SecretRequest, _ ...grpc.CallOption) (*pb.ServerSecret, error) {
	secret, err := h.Grant(h.State(), request)
	return secret, rpc.Decode(rpc.Encode(err))
}

func policy(acls, certificates bool) Policy {
	return Policy{Auth: auth.New("dc1", auth.Settings{Enabled: acls, DefaultAllow: true}), VerifiesServers: func() bool { return certificates }}
}

func newHost(t *testing.T, policy Policy) *host {
	h := &host{Catalog: servertest.NewCatalog(t)}
	h.Granter = NewGranter(servertest.NewSecret(t, "host"), policy, h, h)
	h.AddToken("admin", `acl = "write"`)
	h.AddToken("operator", `operator = "write"`)
	return h
}

func newApplicant(t *testing.T, h *host, policy Policy, tokens ...string) *Applicant {
	return NewApplicant(ApplicantOptions{
		Address: "192.0.2.4:8300", Tokens: func() []string { return tokens }, Peers: func() []Peer { return []Peer{h} }, Logger: slog.New(slog.DiscardHandler),
	}, servertest.NewSecret(t, "applicant"), policy, catalog.NewCurrent())
}

func keyOf(secret *serverauth.Secret) serverauth.Key {
	key, _ := secret.Key()
	return key
}

func TestWhoIsAdmitted(t *testing.T) {
	open, byToken, byCertificate := policy(false, false), policy(true, false), policy(true, true)
	for name, c := range map[string]struct {
		cluster, own Policy
		tokens       string
		refusal      string
	}{
		"ACLs are off":                  {open, open, "", ""},
		"a verified certificate":        {byCertificate, byCertificate, "", ""},
		"acl:write in its second token": {byToken, byToken, "operator admin", ""},
		"no token":                      {byToken, byToken, "", "it has no token"},
		"an unknown token":              {byToken, byToken, "unknown", "ACL not found"},
		"no acl:write":                  {byToken, byToken, "operator", "Permission denied"},
		"too many tokens":               {byToken, byToken, "a b c d admin", "the limit is 4"},
		"a stranger that takes anyone":  {open, byToken, "admin", "its ACLs are off"},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newHost(t, c.cluster)
			must(t, h.secret.Require(serverauth.NewKey()))
			a := newApplicant(t, h, c.own, strings.Fields(c.tokens)...)
			go a.Run(t.Context())
			time.Sleep(refusalGrace / 2)
			if err := a.Refusal(); err != nil {
				t.Errorf("%s: it complains at once: %v", name, err)
			}
			time.Sleep(refusalGrace)
			admitted := a.secret.Required() && keyOf(a.secret) == keyOf(h.secret)
			if admitted != (c.refusal == "") || admitted != (a.Refusal() == nil) || !strings.Contains(fmt.Sprint(a.Refusal()), c.refusal) {
				t.Errorf("%s: admitted is %v, with the refusal %v; want %q", name, admitted, a.Refusal(), c.refusal)
			}
		})
	}
}

func TestSecretThatIsGrantedForATokenIsSealed(t *testing.T) {
	h, key := newHost(t, policy(true, false)), serverauth.NewKey()
	must(t, h.secret.Require(key))
	fingerprint := serverauth.Fingerprint("admin")
	request := &pb.SecretRequest{Fingerprints: [][]byte{fingerprint[:]}}
	given, err := h.Grant(h.State(), request)
	if err != nil || bytes.Contains(given.Key, key[:]) {
		t.Errorf("got %v and %v", given, err)
	}
	// An old catalog may still have a token that was deleted.
	h.starting = true
	if _, err := h.Grant(h.State(), request); !errors.Is(err, errkind.ErrNotCaughtUp) {
		t.Errorf("before it has caught up it gave %v", err)
	}
}

func TestEachLeaderMakesASecretUntilTheClusterSettlesOnOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, policy(false, false))
		a := newApplicant(t, h, h.policy)
		lead := func(term uint64, level catalog.Level) *pb.ServerSecret {
			h.term = &consensus.Term{Number: term}
			must(t, h.BeginTerm(term, level))
			must(t, h.Give(t.Context(), "192.0.2.4:8300"))
			return h.sent
		}
		first, second, settled := lead(1, 0), lead(2, 0), lead(3, catalog.LevelAdmission)
		if bytes.Equal(first.Key, second.Key) || !bytes.Equal(second.Key, settled.Key) {
			t.Errorf("three terms gave %v, %v and %v", first, second, settled)
		}
		h.term = nil
		if err := h.Give(t.Context(), "192.0.2.4:8300"); !errors.Is(err, errkind.ErrNotLeader) {
			t.Errorf("a former leader gave away its secret: %v", err)
		}

		must(t, a.Take(second))
		if err := a.Take(first); !errors.Is(err, errkind.ErrInvalid) {
			t.Errorf("an earlier leader's secret gave %v", err)
		}
		a.catalog.Set(catalog.New().AtLevel(catalog.LevelAdmission))
		a.Run(t.Context())
		other := serverauth.NewKey()
		if err := a.Take(&pb.ServerSecret{Key: other[:], Required: true}); err == nil || keyOf(a.secret) != serverauth.Key(settled.Key) {
			t.Errorf("once it has settled, another cluster's secret gave %v", err)
		}
	})
}

func TestOperatorAdmitsOnlyALivingServerInGossip(t *testing.T) {
	gossiped := []member.Member{
		{Status: member.Alive, Address: netip.MustParseAddrPort("192.0.2.4:8301"), ServerPort: 8300},
		{Status: member.Failed, Address: netip.MustParseAddrPort("192.0.2.5:8301"), ServerPort: 8300},
	}
	for address, want := range map[string]error{
		"192.0.2.4:8300": nil, "192.0.2.4:8301": errkind.ErrNotFound, "192.0.2.5:8300": errkind.ErrNotFound, "192.0.2.4": errkind.ErrInvalid,
	} {
		h := newHost(t, policy(true, false))
		must(t, h.secret.Require(serverauth.NewKey()))
		if err := h.Admit(t.Context(), address, gossiped); !errors.Is(err, want) || (h.sent != nil) != (want == nil) {
			t.Errorf("%s: got %v, want %v; sent is %v", address, err, want, h.sent != nil)
		}
	}
}
