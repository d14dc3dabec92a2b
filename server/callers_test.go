package server

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/server/rpc"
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
		s := withACLs()

		time.Sleep(time.Hour - time.Nanosecond)
		if _, err := s.authenticate(state, secret); err != nil {
			t.Fatalf("just before it expires: %v", err)
		}
		// Its record is still there, and its rules are cached.
		time.Sleep(time.Nanosecond)
		if _, err := s.authenticate(state, secret); !errors.Is(err, acl.ErrNotFound) {
			t.Errorf("using it gave %v", err)
		}
		if _, err := prepareToken(state, &pb.Token{}, &pb.ACLWrite{Clone: accessor}); !errors.Is(err, rpc.ErrNotFound) {
			t.Errorf("cloning it gave %v", err)
		}
		if listed := findACL(state, pb.ACLKind_TOKENS, &pb.Reference{}).Tokens; len(listed) > 0 {
			t.Errorf("it is still listed: %v", listed)
		}
	})
}

func withToken(t *testing.T, epoch uint64, service string) *catalog.State {
	token := &pb.Token{AccessorId: "accessor", SecretId: "secret", Grants: &pb.Grants{Services: []*pb.Identity{{Name: service}}}}
	txn := catalog.New().Reborn(epoch, 0).Begin()
	if err := txn.Apply(1, &pb.Command{Change: &pb.Command_Acl{Acl: &pb.ACLChange{Change: &pb.ACLChange_Token{Token: token}}}}); err != nil {
		t.Fatal(err)
	}
	state, _ := txn.Commit()
	return state
}

func TestRightsDoNotOutliveARestore(t *testing.T) {
	s := withACLs()
	for epoch, service := range []string{"web", "db"} {
		who, err := s.authenticate(withToken(t, uint64(epoch), service), "secret")
		if err != nil || !who.Allows(acl.Service, service, acl.Write) {
			t.Errorf("in epoch %d the token may not write %s (%v)", epoch, service, err)
		}
	}
}

func TestAgentTagsCannotHideAChangeOfTags(t *testing.T) {
	edit := func(service *pb.Service) *pb.Edit {
		service.Id, service.Name, service.PassingWeight = "web", "web", 1
		return &pb.Edit{Edit: &pb.Edit_Service{Service: service}}
	}
	txn := catalog.New().Begin()
	edits := []*pb.Edit{{Edit: &pb.Edit_Node{Node: &pb.Node{Name: "node"}}}, edit(&pb.Service{Tags: []string{"old"}})}
	if err := txn.Apply(1, &pb.Command{Change: &pb.Command_Sync{Sync: &pb.SyncCommand{Node: "node", Holder: "agent", Edits: edits}}}); err != nil {
		t.Fatal(err)
	}
	state, _ := txn.Commit()
	s := withACLs()
	forged := edit(&pb.Service{Tags: []string{"new"}, AgentTags: &pb.Strings{Values: []string{"old"}}})
	command, accepted := s.review(state, "agent", &pb.Batch{Credential: &pb.Credential{Node: "node"}, Items: []*pb.Item{{Token: "deleted", Edit: forged}}})
	if accepted || len(command.Refusals) != 1 {
		t.Errorf("the batch became %v", command)
	}
}

func withACLs() *Server {
	s := &Server{}
	s.acl.Store(&ACLOptions{Enabled: true})
	return s
}
