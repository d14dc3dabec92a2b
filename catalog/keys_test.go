package catalog

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/muster-registry/muster/internal/pb"
)

const someSession = "aaaaaaaa-0000-4000-8000-000000000001"

func keyStep(verb pb.Verb, name, value string) *pb.Step {
	return &pb.Step{Step: &pb.Step_Key{Key: &pb.KeyStep{Verb: verb, Name: name, Value: []byte(value), Session: someSession}}}
}

// transact commits each list of steps as a transaction, all in one entry.
func (h *history) transact(t *testing.T, quota uint64, lists ...[]*pb.Step) []*pb.Outcome {
	t.Helper()
	all := &pb.Transactions{Quota: quota}
	for _, steps := range lists {
		all.Transactions = append(all.Transactions, &pb.Transaction{Steps: steps})
	}
	txn := h.Begin()
	if err := txn.Apply(h.Index+1, &pb.Command{Change: &pb.Command_Transactions{Transactions: all}}); err != nil {
		t.Fatal(err)
	}
	outcomes := txn.Outcomes()
	h.State, _ = txn.Commit()
	return outcomes
}

func TestTransactionsOfOneEntryStandAndFallAlone(t *testing.T) {
	h := withWeb(t)
	outcomes := h.transact(t, 1<<20,
		[]*pb.Step{keyStep(pb.Verb_VERB_SET, "a", "1")},
		[]*pb.Step{keyStep(pb.Verb_VERB_DELETE, "a", ""), keyStep(pb.Verb_VERB_SET, "b", "1"), keyStep(pb.Verb_VERB_GET, "none", "")},
		[]*pb.Step{keyStep(pb.Verb_VERB_SET, "a", "2")})
	first, last := outcomes[0].Results[0].Key, h.Key("a").Decode()
	if len(outcomes[1].Failures) != 1 || outcomes[1].Failures[0].Step != 2 || h.Key("b") != "" {
		t.Errorf("the failed transaction gave %v, and left %q", outcomes[1], h.Key("b"))
	}
	if last.CreateIndex != first.CreateIndex || last.ModifyIndex <= first.ModifyIndex || h.KeysSize() != sizeOf("a", 1) {
		t.Errorf("the key went from %v to %v, and the size is %d", first, last, h.KeysSize())
	}
}

func TestQuotaRefusesOnlyGrowth(t *testing.T) {
	h := withWeb(t)
	h.transact(t, 1<<20, []*pb.Step{keyStep(pb.Verb_VERB_SET, "a", "long"), keyStep(pb.Verb_VERB_SET, "b", "")})
	outcomes := h.transact(t, 1, []*pb.Step{keyStep(pb.Verb_VERB_SET, "a", "longer")},
		[]*pb.Step{keyStep(pb.Verb_VERB_SET, "a", "less"), keyStep(pb.Verb_VERB_DELETE, "b", "")})
	if len(outcomes[0].Failures) != 1 || outcomes[0].Failures[0].Kind != pb.FailureKind_FAILURE_QUOTA || outcomes[1].Failures != nil {
		t.Errorf("got %v", outcomes)
	}
}

func TestTreeIndexMovesOnlyWithItsOwnKeys(t *testing.T) {
	h := withWeb(t)
	for _, change := range []struct {
		step  *pb.Step
		moves bool
	}{
		{keyStep(pb.Verb_VERB_SET, "app/a", "1"), true},
		{keyStep(pb.Verb_VERB_SET, "app/a", "1"), false},
		{keyStep(pb.Verb_VERB_SET, "apple", "1"), false},
		{keyStep(pb.Verb_VERB_DELETE, "apple", ""), false},
		{keyStep(pb.Verb_VERB_DELETE_TREE, "ap", ""), true},
	} {
		before := h.TreeIndex("app/")
		h.transact(t, 1<<20, []*pb.Step{change.step})
		if after := h.TreeIndex("app/"); after < before || after > before != change.moves {
			t.Errorf("%v took the index from %d to %d", change.step, before, after)
		}
	}
}

func TestSessionEndsWithItsCheckAndDelaysItsLocks(t *testing.T) {
	h := withWeb(t)
	session := &pb.Session{Id: someSession, Node: "A", Checks: []string{"ttl"}, LockDelay: 1}
	h.transact(t, 1<<20, []*pb.Step{{Step: &pb.Step_CreateSession{CreateSession: session}}, keyStep(pb.Verb_VERB_LOCK, "lock", "mine")})
	if h.Key("lock").Session() != someSession {
		t.Fatal("the lock was not taken")
	}
	failing := checkEdit("", 6)
	failing.GetCheck().Status = pb.Status_CRITICAL
	h.must(t, h.batch("a", failing))
	if key := h.Key("lock").Decode(); h.Session(someSession) != nil || key.Session != "" || string(key.Value) != "mine" || h.LockDelay("lock") == nil {
		t.Errorf("the key is %v, and its delay %v", key, h.LockDelay("lock"))
	}
}

func TestKeyOf256BytesTakesAtMost600(t *testing.T) {
	const count = 50 * IndexScale
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	h, before := &history{New()}, heap()
	for first := 0; first < count; first += IndexScale {
		lists := make([][]*pb.Step, IndexScale)
		for i := range lists {
			lists[i] = []*pb.Step{keyStep(pb.Verb_VERB_SET, fmt.Sprintf("config/service-%08d/setting", (first+i)*7919%count), fmt.Sprintf("%256d", i))}
		}
		h.transact(t, 1<<30, lists...)
	}
	each := (heap() - before) / count
	t.Logf("%d bytes for each key", each)
	if each > 600 || h.Counts().Keys != count {
		t.Errorf("each of %d keys takes %d bytes", h.Counts().Keys, each)
	}
}
