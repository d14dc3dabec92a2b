package catalog

import (
	"testing"

	"github.com/muster-registry/muster/internal/pb"
)

func TestHistoryHoldsOnlyChangesAndSurvivesASnapshot(t *testing.T) {
	txn := New().Begin()
	for i, status := range []pb.Status{pb.Status_PASSING, pb.Status_PASSING, pb.Status_CRITICAL} {
		err := txn.Apply(uint64(i+1), &pb.Command{Time: int64(100 + i), Change: &pb.Command_Register{Register: &pb.Registration{
			Node: &pb.Node{Name: "node", Address: "192.0.2.1"}, Checks: []*pb.Check{{Id: "disk", Status: status, Notes: string(rune('a' + i))}},
		}}})
		if err != nil {
			t.Fatal(err)
		}
	}
	state, _ := txn.Commit()
	restored, err := restoreFrom(snapshotOf(t, state))
	if err != nil {
		t.Fatal(err)
	}
	if history := restored.History("NODE", "disk"); len(history) != 2 || history[0].Time != 100 || history[1].Time != 102 {
		t.Errorf("the history is %v, want the changes at 100 and 102", history)
	}

	txn = restored.Begin()
	if err := txn.Apply(4, &pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: "node"}}}); err != nil || txn.History("node", "disk") != nil {
		t.Errorf("the history outlived its check (%v)", err)
	}
}
