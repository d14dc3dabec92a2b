package server

import (
	"errors"
	"net"
	"testing"
	"time"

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

// Raft steps back an entry, and doubles its wait, for each refusal that it sees.
func TestRaftSeesNoRefusalFromAFollowerWithAFullDisk(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	follower, err := raft.NewTCPTransportWithLogger("127.0.0.1:0", nil, 1, time.Minute, hclog.NewNullLogger())
	must(err)
	s := &Server{}
	s.members.Store(&members{})
	s.transport = newTransport(s, listener, hclog.NewNullLogger())
	config, store := raft.DefaultConfig(), raft.NewInmemStore()
	config.LocalID, config.Logger = "leader", hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 50*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond
	leader, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, raft.NewInmemSnapshotStore(), s.transport)
	must(err)
	defer func() { must(errors.Join(s.transport.Close(), leader.Shutdown().Error(), follower.Close())) }()
	s.transport.raft.Store(leader)
	must(leader.BootstrapCluster(raft.Configuration{Servers: []raft.Server{
		{ID: "leader", Address: s.transport.LocalAddr()}, {ID: "follower", Address: follower.LocalAddr(), Suffrage: raft.Nonvoter},
	}}).Error())

	for refusals := 0; refusals < 3; {
		call := <-follower.Consumer()
		request := call.Command.(*raft.AppendEntriesRequest)
		if len(request.Entries) > 0 {
			if refusals++; request.PrevLogEntry != 1 {
				t.Errorf("try %d follows entry %d, and not the follower's last", refusals, request.PrevLogEntry)
			}
		}
		call.Respond(&raft.AppendEntriesResponse{Term: request.Term, LastLog: 1, Success: len(request.Entries) == 0}, nil)
	}
}
