package consensus

import "github.com/hashicorp/raft"

// maxAppendBytes keeps a call within raftCallTimeout. Raft counts only entries, so a follower
// that is behind could be sent hundreds of megabytes at once, time out, and be sent the same again.
const maxAppendBytes = 2 << 20

// AppendEntries sends a large request in parts, and answers for the last part that it sent.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for {
		part, rest := splitAppend(request)
		err := t.appendPart(id, target, part, response)
		if err != nil || !response.Success || rest == nil {
			return err
		}
		request = rest
	}
}

// splitAppend returns the entries that fit in one call, which are at least one, and the rest or nil.
func splitAppend(request *raft.AppendEntriesRequest) (part, rest *raft.AppendEntriesRequest) {
	size := 0
	for i, entry := range request.Entries {
		size += len(entry.Data)
		if i == 0 || size <= maxAppendBytes {
			continue
		}
		part, rest = new(*request), new(*request)
		part.Entries, rest.Entries = request.Entries[:i], request.Entries[i:]
		// A follower commits up to the end of its own log, which the rest may yet replace.
		part.LeaderCommitIndex = min(request.LeaderCommitIndex, entry.Index-1)
		rest.PrevLogEntry, rest.PrevLogTerm = request.Entries[i-1].Index, request.Entries[i-1].Term
		return part, rest
	}
	return request, nil
}
