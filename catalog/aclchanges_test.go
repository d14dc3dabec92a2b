package catalog

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/muster-registry/muster/internal/pb"
)

func afterCommand(s *State, command *pb.Command) (*State, error) {
	txn := s.Begin()
	err := txn.Apply(s.Index+1, command)
	next, _ := txn.Commit()
	return next, err
}

func afterACL(t *testing.T, s *State, change *pb.ACLChange) *State {
	t.Helper()
	next, err := afterCommand(s, &pb.Command{Change: &pb.Command_Acl{Acl: change}})
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func TestChangeConcernsOnlyTheTokensThatDependOnIt(t *testing.T) {
	token := &pb.Token{
		AccessorId: "token", SecretId: "secret", Roles: []*pb.Reference{{Id: "role"}},
		Grants: &pb.Grants{Policies: []*pb.Reference{{Id: "own"}}},
	}
	role := &pb.Role{Id: "role", Name: "role", Grants: &pb.Grants{Policies: []*pb.Reference{{Id: "inherited"}}}}
	before := afterACL(t, New(), &pb.ACLChange{Change: &pb.ACLChange_Role{Role: role}})
	before = afterACL(t, before, &pb.ACLChange{Change: &pb.ACLChange_Token{Token: token}})
	for _, test := range []struct {
		change   *pb.ACLChange
		concerns bool
	}{
		{&pb.ACLChange{Change: &pb.ACLChange_DeleteToken{DeleteToken: "token"}}, true},
		{&pb.ACLChange{Change: &pb.ACLChange_DeleteRole{DeleteRole: "role"}}, true},
		{&pb.ACLChange{Change: &pb.ACLChange_DeletePolicy{DeletePolicy: "own"}}, true},
		{&pb.ACLChange{Change: &pb.ACLChange_Policy{Policy: &pb.Policy{Id: "inherited", Name: "a"}}}, true},
		{&pb.ACLChange{Change: &pb.ACLChange_Policy{Policy: &pb.Policy{Id: "other", Name: "a"}}}, false},
		{&pb.ACLChange{Change: &pb.ACLChange_Token{Token: &pb.Token{AccessorId: "other", SecretId: "other"}}}, false},
	} {
		changed, known := afterACL(t, before, test.change).ACLChangesSince(before.ACLIndex)
		if !known || len(changed) != 1 || slices.Contains(before.ACLRecordsOf(token), changed[0]) != test.concerns {
			t.Errorf("%v: changed %v (known: %t); want it to concern the token: %t", test.change, changed, known, test.concerns)
		}
	}
}

func TestOldACLChangesAreOwnedUpToAsUnknown(t *testing.T) {
	s := New()
	for n := range maxACLChanges + 1 {
		s = afterACL(t, s, &pb.ACLChange{Change: &pb.ACLChange_DeleteToken{DeleteToken: fmt.Sprint(n)}})
	}
	for since, want := range map[uint64]int{0: -1, 1: maxACLChanges, s.ACLIndex: 0, s.ACLIndex + 1: -1} {
		if changed, known := s.ACLChangesSince(since); known != (want >= 0) || known && len(changed) != want {
			t.Errorf("since %d: %d changes (known: %t), want %d", since, len(changed), known, want)
		}
	}
}

func TestLevelNeverFallsAndNeverPassesThisRelease(t *testing.T) {
	s := New()
	for _, level := range []Level{MaxLevel, 0, MaxLevel + 1} {
		var err error
		s, err = afterCommand(s, &pb.Command{Change: &pb.Command_Level{Level: uint32(level)}})
		if s.Level != MaxLevel || errors.Is(err, ErrUnknownCommand) != (level > MaxLevel) {
			t.Errorf("after a command for level %d, the level is %d: %v", level, s.Level, err)
		}
	}
}
