package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/task"
	"github.com/muster-registry/muster/server/internal/servertest"
	"github.com/muster-registry/muster/server/raftstore"
)

var (
	eventually = servertest.Eventually
	errOdd     = errors.New("the epoch is odd")
)

// sum is a state machine that adds up the even epochs in its commands, and refuses the odd.
type sum struct{ total, index atomic.Uint64 }

func (s *sum) Apply(entry *raft.Log) any { return s.ApplyBatch([]*raft.Log{entry})[0] }

func (s *sum) ApplyBatch(entries []*raft.Log) []any {
	results := make([]any, len(entries))
	for i, entry := range entries {
		if entry.Type == raft.LogCommand {
			results[i] = s.add(entry.Data)
		}
		s.index.Store(entry.Index)
	}
	return results
}

func (s *sum) add(data []byte) error {
	command := &pb.Command{}
	if err := raftstore.Format.Open(nil, data, command); err != nil {
		return err
	}
	if command.GetGenesis().GetEpoch()%2 == 1 {
		return errOdd
	}
	s.total.Add(command.GetGenesis().GetEpoch())
	return nil
}

func (s *sum) Snapshot() (raft.FSMSnapshot, error) { return savedSum(s.total.Load()), nil }

func (s *sum) Restore(from io.ReadCloser) error {
	var total uint64
	_, err := fmt.Fscan(from, &total)
	s.total.Store(total)
	return err
}

type savedSum uint64

func (s savedSum) write(to io.Writer) error {
	_, err := fmt.Fprintln(to, uint64(s))
	return err
}

func (s savedSum) Persist(sink raft.SnapshotSink) error {
	if err := s.write(sink); err != nil {
		return err
	}
	return sink.Close()
}

func (savedSum) Release() {}

func add(n uint64) *pb.Command {
	return &pb.Command{Change: &pb.Command_Genesis{Genesis: &pb.Genesis{Epoch: n}}}
}

// cluster is the Peers of its members. Its pings use no network, so a test can silence them while Raft goes on.
type cluster struct {
	directPeers
	t         *testing.T
	answering sync.Map // *server by ID
}

type server struct {
	*Node
	sum
	// beginFailures is how many more calls of Begin fail.
	beginFailures atomic.Int32
	leading       atomic.Bool
	stop          func()
}

func (s *server) Begin(*Term) error {
	if s.beginFailures.Add(-1) >= 0 {
		return errors.New("not yet")
	}
	return nil
}

func (s *server) Lead(ctx context.Context, _ *Term) {
	s.leading.Store(true)
	<-ctx.Done()
	s.leading.Store(false)
}

func (c *cluster) Ping(_ context.Context, id string) *pb.Pong {
	found, ok := c.answering.Load(id)
	if !ok {
		return nil
	}
	s := found.(*server)
	return &pb.Pong{Term: s.CurrentTerm(), LastIndex: s.LastIndex(), LeadingAt: s.index.Load()}
}

func (c *cluster) start(id, dir string, bootstrap bool) *server {
	t, s := c.t, &server{}
	s.beginFailures.Store(1)
	port, _ := servertest.Listen(t)
	var err error
	s.Node, err = Open(Options{
		ID: id, Dir: dir, Bootstrap: bootstrap, ElectionTimeout: 300 * time.Millisecond, SnapshotInterval: time.Hour, SnapshotThreshold: 1 << 20,
		Listener: port, Peers: c, OnFatal: func(err error) { t.Error(err) }, Committed: func(time.Duration) {}, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	must(t, s.Start(&s.sum, func() raft.FSM { return &sum{} }))
	c.answering.Store(id, s)
	stopTasks := task.Start(func(ctx context.Context) { s.RunTerms(ctx, s) }, func(ctx context.Context) { s.CatchUp(ctx, s.index.Load) })
	s.stop = sync.OnceFunc(func() {
		c.answering.Delete(id)
		stopTasks()
		must(t, s.Close())
	})
	t.Cleanup(s.stop)
	return s
}

func (c *cluster) lead(id, dir string) *server {
	s := c.start(id, dir, true)
	eventually(c.t, "it leads", s.leading.Load)
	return s
}

// join starts a server, and has the leader add it with Raft's AddVoter or AddNonvoter.
func (c *cluster) join(id string, add func(raft.ServerID, raft.ServerAddress, uint64, time.Duration) raft.IndexFuture) *server {
	s := c.start(id, c.t.TempDir(), false)
	must(c.t, add(raft.ServerID(id), raft.ServerAddress(s.Address()), 0, 0).Error())
	eventually(c.t, id+" has caught up", s.CaughtUp)
	return s
}

func TestOnlyTheLeaderProposesAndGetsTheVerdict(t *testing.T) {
	t.Parallel()
	c := &cluster{t: t}
	leader := c.lead("a", t.TempDir())
	must(t, leader.Propose(add(2)))
	if err := leader.Propose(add(3)); !errors.Is(err, errOdd) {
		t.Errorf("a command that the state machine refuses gave %v", err)
	}
	follower := c.join("b", leader.Raft().AddVoter)
	if total := follower.total.Load(); total != 2 {
		t.Errorf("a follower counts as caught up with a total of %d, want 2", total)
	}
	if err := follower.Propose(add(2)); !errors.Is(err, errkind.ErrNotLeader) || follower.Term() != nil {
		t.Errorf("a follower's proposal gave %v, in the term %v", err, follower.Term())
	}
	if !leader.Has("b") || leader.Has("c") || follower.Leader().ID != "a" || follower.LastContact() < 0 {
		t.Errorf("the members are %v, and the follower has heard %q", leader.Servers(), follower.Leader().ID)
	}
}

func TestOnlyAMajorityOfVotersConfirmsATerm(t *testing.T) {
	t.Parallel()
	c := &cluster{t: t}
	leader := c.lead("a", t.TempDir())
	c.join("voter", leader.Raft().AddVoter)
	c.join("nonvoter", leader.Raft().AddNonvoter)
	term := leader.Term()
	must(t, term.Confirm(t.Context()))
	c.answering.Delete("voter")
	if err := term.Confirm(t.Context()); !errors.Is(err, errkind.ErrNotLeader) {
		t.Errorf("with one of two voters and a non-voter it gave %v", err)
	}
}

func TestLeaderStepsDownOnlyForAVoterThatAnswers(t *testing.T) {
	t.Parallel()
	c := &cluster{t: t}
	first := c.lead("a", t.TempDir())
	c.join("nonvoter", first.Raft().AddNonvoter)
	if err := first.StepDown(t.Context(), 10); !errors.Is(err, ErrNoSuccessor) {
		t.Errorf("with no other voter it gave %v", err)
	}
	dead := c.join("dead", first.Raft().AddVoter)
	living := c.join("living", first.Raft().AddVoter)
	dead.stop()
	known := living.Leader()
	must(t, first.StepDown(t.Context(), 10))
	eventually(t, "the term has passed to the living voter", func() bool { return living.leading.Load() && !first.leading.Load() })
	if known.Lasts.Err() == nil {
		t.Error("calls that were relayed to the first leader would go on waiting")
	}
}

func TestRestoreReachesEveryServer(t *testing.T) {
	t.Parallel()
	c := &cluster{t: t}
	leader := c.lead("a", t.TempDir())
	follower := c.join("b", leader.Raft().AddVoter)
	must(t, leader.Node.Restore(t.Context(), 100, savedSum(40).write))
	must(t, leader.Propose(add(2)))
	eventually(t, "both have the backup and what followed it", func() bool { return leader.total.Load() == 42 && follower.total.Load() == 42 })
}

func TestLogIsCompactedByItsBytes(t *testing.T) {
	t.Parallel()
	leader := (&cluster{t: t}).lead("a", t.TempDir())
	large := &pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: strings.Repeat("x", minLogBytes/2)}}}
	for _, due := range []bool{false, true} {
		must(t, leader.Propose(large))
		leader.Compact()
		if saved, err := leader.SnapshotBytes(); err != nil || (saved > 0) != due {
			t.Errorf("the snapshot has %d bytes (%v), where one being due is %v", saved, err, due)
		}
	}
}

func TestPeersFileBringsBackAServerThatHasLostQuorum(t *testing.T) {
	t.Parallel()
	c, id, dir := &cluster{t: t}, uuid.NewString(), t.TempDir()
	survivor := c.lead(id, dir)
	lost := c.join("lost", survivor.Raft().AddVoter)
	must(t, survivor.Propose(add(2)))
	survivor.stop()
	lost.stop()

	path := filepath.Join(dir, "peers.json")
	must(t, os.WriteFile(path, fmt.Appendf(nil, `[{"id": %q, "address": %q}]`, id, survivor.Address()), 0o600))
	survivor = c.lead(id, dir)
	if _, err := os.Stat(path); err == nil || survivor.Has("lost") || survivor.total.Load() != 2 {
		t.Errorf("the file gives %v, the members are %v, and the total is %d", err, survivor.Servers(), survivor.total.Load())
	}
}
