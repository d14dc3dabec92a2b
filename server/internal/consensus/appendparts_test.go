package consensus

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
)

func TestLargeAppendIsSentInPartsThatFollowEachOther(t *testing.T) {
	request := &raft.AppendEntriesRequest{Term: 9, PrevLogEntry: 10, PrevLogTerm: 1, LeaderCommitIndex: 14}
	for i, size := range []int{maxAppendBytes / 2, maxAppendBytes / 2, 3 * maxAppendBytes, 1, 1} {
		request.Entries = append(request.Entries, &raft.Log{Index: uint64(11 + i), Term: uint64(2 + i), Data: make([]byte, size)})
	}
	var got []string
	for rest := request; rest != nil; {
		var part *raft.AppendEntriesRequest
		part, rest = splitAppend(rest)
		got = append(got, fmt.Sprintf("%d after %d/%d, commit %d", len(part.Entries), part.PrevLogEntry, part.PrevLogTerm, part.LeaderCommitIndex))
	}
	want := []string{"2 after 10/1, commit 12", "1 after 12/3, commit 13", "2 after 13/4, commit 14"}
	if !slices.Equal(got, want) || len(request.Entries) != 5 || request.PrevLogEntry != 10 {
		t.Errorf("sent %q, want %q and Raft's request unchanged", got, want)
	}
}
