package server

import (
	"errors"
	"net"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

func TestTransportHasPreVoteAndNoPipelining(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{}
	s.members.Store(&members{})
	s.transport = newTransport(s, listener, hclog.NewNullLogger())
	if _, preVotes := raft.Transport(s.transport).(raft.WithPreVote); !preVotes {
		t.Error("Raft would turn pre-vote off")
	}
	if _, err := s.transport.AppendEntriesPipeline("peer", s.transport.LocalAddr()); !errors.Is(err, raft.ErrPipelineReplicationNotSupported) {
		t.Errorf("asking for a pipeline gave %v", err)
	}
	if err := s.transport.Close(); err != nil {
		t.Error(err)
	}
}
