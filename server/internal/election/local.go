package election

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// Raft has no method to drop a leader or to start an election. It does both on a peer's call, so a Monitor makes those calls itself.

// ownCall is a contact that Raft recorded for a Monitor's call, with the real one that it replaced.
// The first is zero while the call is under way.
type ownCall struct{ recorded, replaced time.Time }

// LastContact is when a leader, or a candidate that got this server's vote, was last heard. It is zero if none ever was.
func (m *Monitor) LastContact() time.Time {
	contact := m.options.Raft.LastContact()
	if own := m.ownCall.Load(); own != nil && (own.recorded.IsZero() || contact.Equal(own.recorded)) {
		return own.replaced
	}
	return contact
}

// becomeLeaderless makes Raft a follower of nobody, as a heartbeat with no sender does. It then grants pre-votes.
func (m *Monitor) becomeLeaderless(ctx context.Context, term uint64) {
	leading := m.options.Raft.State() == raft.Leader
	replaced := m.LastContact()
	m.ownCall.Store(&ownCall{replaced: replaced})
	request := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: term}
	response, _ := m.deliver(ctx, raft.RPC{Command: request}).Response.(*raft.AppendEntriesResponse)
	if leading || response == nil || !response.Success {
		m.ownCall.Store(nil)
		return
	}
	m.ownCall.Store(&ownCall{recorded: m.options.Raft.LastContact(), replaced: replaced})
}

// stand starts an election at once, as a leader that hands over does.
func (m *Monitor) stand(ctx context.Context, term uint64) {
	if m.options.Raft.State() == raft.Candidate {
		m.becomeLeaderless(ctx, term+1) // a candidate would wait for its slow timer, and only a later term surely ends that
	}
	m.deliver(ctx, raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: m.header()}})
}

// deliver returns Raft's response, or an empty one if ctx ends first.
func (m *Monitor) deliver(ctx context.Context, call raft.RPC) raft.RPCResponse {
	responses := make(chan raft.RPCResponse, 1)
	call.RespChan = responses
	select {
	case m.options.Inbox <- call:
	case <-ctx.Done():
		return raft.RPCResponse{}
	}
	select {
	case response := <-responses:
		if response.Error != nil {
			m.options.Logger.Error("Raft refused a call about its leader", "error", response.Error)
		}
		return response
	case <-ctx.Done():
		return raft.RPCResponse{}
	}
}
