package auth

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

func TestTokenStopsWorkingWhenItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		token := &pb.Token{}
		if _, err := prepareToken(catalog.New(), token, &pb.ACLWrite{ExpirationTtl: int64(time.Hour)}); err != nil {
			t.Fatal(err)
		}
		accessor, secret, txn := token.AccessorId, token.SecretId, catalog.New().Begin()
		if err := txn.Apply(1, &pb.Command{Change: &pb.Command_Acl{Acl: &pb.ACLChange{Change: &pb.ACLChange_Token{Token: token}}}}); err != nil {
			t.Fatal(err)
		}
		state, _ := txn.Commit()
		s := New("dc1", Settings{Enabled: true})

		time.Sleep(time.Hour - time.Nanosecond)
		if _, err := s.Authenticate(state, secret); err != nil {
			t.Fatalf("just before it expires: %v", err)
		}
		// Its record is still there, and its rules are cached.
		time.Sleep(time.Nanosecond)
		if _, err := s.Authenticate(state, secret); !errors.Is(err, acl.ErrNotFound) {
			t.Errorf("using it gave %v", err)
		}
		if _, err := prepareToken(state, &pb.Token{}, &pb.ACLWrite{Clone: accessor}); !errors.Is(err, errkind.ErrNotFound) {
			t.Errorf("cloning it gave %v", err)
		}
		if listed := findACL(state, pb.ACLKind_TOKENS, &pb.Reference{}).Tokens; len(listed) > 0 {
			t.Errorf("it is still listed: %v", listed)
		}
	})
}

func withToken(t *testing.T, epoch uint64, service string) *catalog.State {
	token := &pb.Token{AccessorId: "accessor", SecretId: "secret", Grants: &pb.Grants{Services: []*pb.Identity{{Name: service}}}}
	txn := catalog.New().WithEpoch(epoch, 0).Begin()
	if err := txn.Apply(1, &pb.Command{Change: &pb.Command_Acl{Acl: &pb.ACLChange{Change: &pb.ACLChange_Token{Token: token}}}}); err != nil {
		t.Fatal(err)
	}
	state, _ := txn.Commit()
	return state
}

func TestRightsDoNotOutliveARestore(t *testing.T) {
	s := New("dc1", Settings{Enabled: true})
	for epoch, service := range []string{"web", "db"} {
		who, err := s.Authenticate(withToken(t, uint64(epoch), service), "secret")
		if err != nil || !who.Allows(acl.Service, service, acl.Write) {
			t.Errorf("in epoch %d the token may not write %s (%v)", epoch, service, err)
		}
	}
}
