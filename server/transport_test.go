package server

import (
	"bytes"
	"cmp"
	"errors"
	"io"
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
	s.transport = newTransport(s, listener, nil, hclog.NewNullLogger())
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

// leadAlone starts a leader that gets a follower once prepare has run. The test answers for that follower.
func leadAlone(t *testing.T, prepare func(*raft.Raft) error) <-chan raft.RPC {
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
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(t.TempDir(), 1, hclog.NewNullLogger())
	must(err)
	s := &Server{}
	s.members.Store(&members{})
	s.transport = newTransport(s, listener, snapshots, hclog.NewNullLogger())
	config, store := raft.DefaultConfig(), raft.NewInmemStore()
	config.LocalID, config.Logger, config.TrailingLogs = "leader", hclog.NewNullLogger(), 0
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 50*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond
	leader, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, snapshots, s.transport)
	must(err)
	t.Cleanup(func() { must(errors.Join(s.transport.Close(), leader.Shutdown().Error(), follower.Close())) })
	s.transport.raft.Store(leader)
	must(leader.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "leader", Address: s.transport.LocalAddr()}}}).Error())
	<-leader.LeaderCh()
	must(prepare(leader))
	must(leader.AddNonvoter("follower", follower.LocalAddr(), 0, 0).Error())
	must(leader.Apply([]byte("another"), 0).Error())
	return follower.Consumer()
}

// Raft steps back an entry, and doubles its wait, for each refusal that it sees.
func TestRaftSeesNoRefusalFromAFollowerWithAFullDisk(t *testing.T) {
	calls := leadAlone(t, func(*raft.Raft) error { return nil })
	for refusals, last := 0, uint64(0); refusals < 3; {
		call := <-calls
		request := call.Command.(*raft.AppendEntriesRequest)
		if len(request.Entries) > 0 {
			if refusals++; refusals == 1 {
				last = request.PrevLogEntry
			} else if request.PrevLogEntry != last {
				t.Errorf("try %d follows entry %d, and not the follower's last, %d", refusals, request.PrevLogEntry, last)
			}
		}
		// Raft starts by asking whether the follower has the leader's last entry.
		heartbeat := request.PrevLogEntry == 0 && len(request.Entries) == 0
		call.Respond(&raft.AppendEntriesResponse{Term: request.Term, LastLog: cmp.Or(last, 1), Success: heartbeat, NoRetryBackoff: len(request.Entries) == 0}, nil)
	}
}

// Raft waits 10 ms after the first failure that it sees, and up to ten seconds after later ones.
func TestFailedSnapshotIsSentAgainWholeAtOnePace(t *testing.T) {
	calls := leadAlone(t, func(leader *raft.Raft) error {
		return errors.Join(leader.Apply([]byte("an entry"), 0).Error(), leader.Snapshot().Error())
	})
	var failed time.Time
	for tries := 0; tries < 2; {
		switch call := <-calls; request := call.Command.(type) {
		case *raft.AppendEntriesRequest:
			call.Respond(&raft.AppendEntriesResponse{Term: request.Term, Success: request.PrevLogEntry == 0, NoRetryBackoff: true}, nil)
		case *raft.InstallSnapshotRequest:
			if content, err := io.ReadAll(call.Reader); err != nil || !bytes.Contains(content, []byte("an entry")) || time.Since(failed) < installRetry {
				t.Errorf("try %d came %v after the last with %q, %v", tries, time.Since(failed), content, err)
			}
			tries, failed = tries+1, time.Now()
			call.Respond(&raft.InstallSnapshotResponse{Term: request.Term}, errors.New("no space left on device"))
		}
	}
}
