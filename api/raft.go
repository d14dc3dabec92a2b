package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// RaftConfiguration lists the servers in Raft.
type RaftConfiguration struct {
	Servers []RaftServer
	Index   uint64
}

// RaftServer is a member of Raft.
type RaftServer struct {
	ID, Node, Address string
	Leader, Voter     bool
	ProtocolVersion   string
}

// AutopilotHealth is the leader's opinion of the servers.
type AutopilotHealth struct {
	Healthy bool
	// FailureTolerance is how many more voters can fail without loss of quorum.
	FailureTolerance int
	Servers          []ServerHealth
}

// ServerHealth is the leader's opinion of one server.
type ServerHealth struct {
	ID, Name, Address      string
	SerfStatus, Version    string
	Leader, Voter, Healthy bool
	LastContact            Duration // with the leader; negative if it does not answer
	LastTerm, LastIndex    uint64
	StableSince            time.Time
}

// LeaderTransfer answers a transfer of the leadership.
type LeaderTransfer struct{ Success bool }

// RaftConfiguration lists the servers. It needs no leader.
func (o Operator) RaftConfiguration(ctx context.Context, q Query) (RaftConfiguration, error) {
	return get[RaftConfiguration](ctx, o.c, "operator/raft/configuration", q)
}

// RemovePeer takes the server with an ID, address or name out of Raft, unless that would lose quorum.
func (o Operator) RemovePeer(ctx context.Context, server string) error {
	return o.c.send(ctx, request{method: http.MethodDelete, path: "operator/raft/peer", params: url.Values{"id": {server}}})
}

// TransferLeader hands the leadership to the server with an ID, address or name or, with none, to the best placed.
func (o Operator) TransferLeader(ctx context.Context, server string) error {
	return o.c.send(ctx, request{method: http.MethodPost, path: "operator/raft/transfer-leader", params: url.Values{"id": {server}}})
}

// AutopilotHealth returns the servers' health, good or bad.
func (o Operator) AutopilotHealth(ctx context.Context, q Query) (AutopilotHealth, error) {
	health, _, err := call[AutopilotHealth](ctx, o.c, request{
		method: http.MethodGet, path: "operator/autopilot/health", query: q, accept: []int{http.StatusTooManyRequests},
	})
	return health, err
}
