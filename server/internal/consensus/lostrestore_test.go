package consensus

import (
	"testing"

	"github.com/hashicorp/raft"
)

func TestOnlyALaterTermWithinASnapshotContradictsIt(t *testing.T) {
	snapshot := &raft.SnapshotMeta{Index: 16, Term: 2}
	for _, test := range []struct {
		index, term uint64
		want        bool
	}{{16, 3, true}, {8, 3, true}, {16, 2, false}, {8, 1, false}, {17, 3, false}} {
		if got := contradicts([]*raft.Log{{Index: test.index, Term: test.term}}, snapshot); got != test.want {
			t.Errorf("entry %d of term %d: got %v", test.index, test.term, got)
		}
	}
}
