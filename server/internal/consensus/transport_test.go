package consensus

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
)

func TestTransportHasPreVoteAndNoPipelining(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	own := newTransport(transportOptions{listener: listener, peers: directPeers{}, logger: hclog.NewNullLogger()})
	if _, preVotes := raft.Transport(own).(raft.WithPreVote); !preVotes {
		t.Error("Raft would turn pre-vote off")
	}
	if _, err := own.AppendEntriesPipeline("peer", own.LocalAddr()); !errors.Is(err, raft.ErrPipelineReplicationNotSupported) {
		t.Errorf("asking for a pipeline gave %v", err)
	}
	if err := own.Close(); err != nil {
		t.Error(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startRaft starts a Raft that is in no cluster yet, on a transport of ours.
func startRaft(t *testing.T) *transport {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(t.TempDir(), 1, hclog.NewNullLogger())
	must(t, err)
	config, store := raft.DefaultConfig(), raft.NewInmemStore()
	own := newTransport(transportOptions{
		listener: listener, peers: directPeers{}, timeout: raftCallTimeout, log: store, snapshots: snapshots, logger: hclog.NewNullLogger(),
	})
	config.LocalID, config.Logger, config.TrailingLogs = "own", hclog.NewNullLogger(), 0
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 50*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond
	r, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, snapshots, own)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(own.Close(), r.Shutdown().Error())) })
	own.raft.Store(r)
	return own
}

// startPeer returns the transport of a server that the test plays.
func startPeer(t *testing.T) *raft.NetworkTransport {
	peer, err := raft.NewTCPTransportWithLogger("127.0.0.1:0", nil, 1, time.Minute, hclog.NewNullLogger())
	must(t, err)
	t.Cleanup(func() { must(t, peer.Close()) })
	return peer
}

// leadAlone starts a leader that gets a follower once prepare has run. The test answers for that follower.
func leadAlone(t *testing.T, prepare func(*raft.Raft) error) <-chan raft.RPC {
	follower, own := startPeer(t), startRaft(t)
	leader := own.raft.Load()
	must(t, leader.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "own", Address: own.LocalAddr()}}}).Error())
	<-leader.LeaderCh()
	must(t, prepare(leader))
	must(t, leader.AddNonvoter("follower", follower.LocalAddr(), 0, 0).Error())
	must(t, leader.Apply([]byte("another"), 0).Error())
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

// A leader sends entries again if their acknowledgement was lost. Were they refused, it would send the snapshot again, for ever.
func TestEntriesThatFollowASnapshotMayComeTwice(t *testing.T) {
	leader, follower := startPeer(t), startRaft(t)
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("leader"), Addr: []byte(leader.LocalAddr())}
	members := raft.Configuration{Servers: []raft.Server{{ID: "leader", Address: leader.LocalAddr()}}}
	const emptyList = "\x90" // as the MockFSM encodes it
	must(t, leader.InstallSnapshot("own", follower.LocalAddr(), &raft.InstallSnapshotRequest{
		RPCHeader: header, SnapshotVersion: raft.SnapshotVersionMax, Term: 2, LastLogIndex: 10, LastLogTerm: 2,
		Configuration: raft.EncodeConfiguration(members), ConfigurationIndex: 1, Size: int64(len(emptyList)),
	}, &raft.InstallSnapshotResponse{}, strings.NewReader(emptyList)))

	for try, c := range []struct {
		after, afterTerm uint64
		want             bool
	}{{10, 2, true}, {10, 2, true}, {10, 1, false}, {9, 2, false}, {12, 2, false}, {11, 2, true}} {
		var response raft.AppendEntriesResponse
		must(t, leader.AppendEntries("own", follower.LocalAddr(), &raft.AppendEntriesRequest{
			RPCHeader: header, Term: 2, PrevLogEntry: c.after, PrevLogTerm: c.afterTerm, Entries: []*raft.Log{{Index: c.after + 1, Term: 2}},
		}, &response))
		if response.Success != c.want {
			t.Errorf("try %d: the entry after %d of term %d was taken: %v, want %v", try, c.after, c.afterTerm, response.Success, c.want)
		}
	}
}

// directPeers dials with no handshake, and has no links.
type directPeers struct{ rpc.Dialer }

func (p directPeers) DialRaft(ctx context.Context, address string) (net.Conn, error) {
	return p.Dial(ctx, address)
}
func (directPeers) AddressOf(string) string               { return "" }
func (directPeers) Ping(context.Context, string) *pb.Pong { return nil }
