package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	autopilot "github.com/hashicorp/raft-autopilot"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/rpcclient"
	"github.com/muster-registry/muster/internal/task"
	"github.com/muster-registry/muster/server/internal/servertest"
)

var (
	must, eventually = servertest.Must, servertest.Eventually
	withACLs         = ACLSettings{Enabled: true, InitialManagementToken: root}
	web              = &pb.Topic{Kind: pb.TopicKind_TOPIC_SERVICE, Name: "web"}
)

const root = "a5f0c2de-6f0b-4a57-9d3e-0c1b7e8a4f21"

// running is a server with no agent and no gossip of its own.
type running struct {
	*Server
	t       *testing.T
	options Options
	stop    func()
	// direct makes calls on this server alone, as an agent would. No link stands behind it.
	direct *rpcclient.Link
}

func run(t *testing.T, options Options) *running {
	options.Listener, options.Address = servertest.Listen(t)
	options.Clock, options.Logger = clock.New(), slog.New(slog.DiscardHandler)
	options.Peers = rpcclient.New(options.Clock, rpc.Dialer{}, lease.DefaultNodeTTL, options.Logger)
	s, err := Start(options)
	must(t, err)
	stopPeers := task.Start(func(ctx context.Context) {
		options.Peers.Run(ctx, servertest.Credential(options.Name), func(_, _ *pb.ClusterStatus) {})
	})
	conn, err := rpc.Dialer{}.Dial(t.Context(), options.Address.String())
	must(t, err)
	cc, err := rpc.OverConn(conn)
	must(t, err)
	r := &running{Server: s, t: t, options: options, direct: &rpcclient.Link{RegistryClient: pb.NewRegistryClient(cc)}}
	r.stop = sync.OnceFunc(func() {
		must(t, errors.Join(cc.Close(), s.Close()))
		stopPeers()
	})
	t.Cleanup(r.stop)
	return r
}

// startCluster returns the leader first, once all servers are ready and have proved the secret to each other.
func startCluster(t *testing.T, size int, acls ACLSettings) []*running {
	t.Parallel()
	var servers []*running
	var members []member.Member
	var addresses []string
	gossip := &member.Directory{}
	for n := range size {
		r := run(t, Options{
			ID: uuid.NewString(), Name: fmt.Sprint("s", n), Datacenter: "dc1", Dir: t.TempDir(), BootstrapExpect: size, Gossip: gossip,
			ElectionTimeout: 300 * time.Millisecond, SnapshotInterval: time.Hour, SnapshotThreshold: 1 << 20, ReconnectTimeout: time.Hour,
			Autopilot: autopilot.Config{LastContactThreshold: 5 * time.Second, MaxTrailingLogs: 250},
			ACL:       acls, Rates: rpc.NoRateLimits, Tokens: func() []string { return nil }, Committed: func(time.Duration) {},
		})
		o := r.options
		servers, addresses = append(servers, r), append(addresses, o.Address.String())
		members = append(members, member.Member{ID: o.ID, Name: o.Name, Status: member.Alive, Address: o.Address, ServerPort: o.Address.Port()})
	}
	gossip.Set(members)
	for _, r := range servers {
		r.options.Peers.SetServers(addresses)
	}
	for _, r := range servers {
		eventually(t, r.options.Name+" is ready", func() bool {
			proven := slices.DeleteFunc(r.options.Peers.Links(), func(link *rpcclient.Link) bool { return !link.Proven() })
			return r.Ready() == nil && r.fsm.catalog.State().Level == catalog.MaxLevel && len(proven) == size
		})
	}
	eventually(t, "one leads", func() bool {
		i := max(slices.IndexFunc(servers, func(r *running) bool { return r.Stats().Leads }), 0)
		servers[0], servers[i] = servers[i], servers[0]
		return servers[0].handlers.leader.current() != nil
	})
	return servers
}

func (r *running) register(token, node string) error {
	_, err := r.direct.Write(r.t.Context(), &pb.WriteRequest{Token: token, Write: &pb.WriteRequest_Register{Register: &pb.Registration{
		Node: servertest.Node(node).GetNode(), Service: servertest.Service("web").GetService(),
	}}})
	return err
}

// instances counts those of web.
func (r *running) instances(consistency pb.Consistency) int {
	r.t.Helper()
	answer, err := r.direct.Fetch(r.t.Context(), &pb.Query{Topic: web, Token: root, Consistency: consistency})
	must(r.t, err)
	return len(answer.Entries)
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gave %v, want %v", what, got, want)
	}
}

func TestFollowerRelaysWhatNeedsTheLeader(t *testing.T) {
	follower, ctx := startCluster(t, 2, withACLs)[1], t.Context()
	must(t, follower.register(root, "ext"))
	credential := servertest.Credential("n1")
	comparison, err := follower.direct.Compare(ctx, &pb.Digest{Credential: credential})
	must(t, err)
	result, err := follower.direct.SendBatch(ctx, &pb.Batch{Credential: credential, Epoch: comparison.Epoch, Id: 1, Items: []*pb.Item{
		{Token: root, Edit: servertest.Node("n1")}, {Token: "unknown", Edit: servertest.Service("web")},
	}}, func() {})
	if err != nil || result.LastBatch != 1 || len(result.Refusals) != 1 {
		t.Errorf("a batch gave %v and %v", result, err)
	}
	if got := follower.instances(pb.Consistency_CONSISTENT); got != 1 {
		t.Errorf("a consistent read has %d instances, want 1", got)
	}
	if explanation, err := follower.direct.Explain(ctx, &pb.Query{Topic: web, Token: root}); len(explanation.GetStuck()) != 1 {
		t.Errorf("an explanation lacks the leader's refusal: %v, %v", explanation, err)
	}
	if records, err := follower.direct.ReadACL(ctx, &pb.ACLQuery{Token: root, Kind: pb.ACLKind_SELF}); len(records.GetTokens()) != 1 {
		t.Errorf("reading its own token gave %v and %v", records, err)
	}
	for token, exists := range map[string]bool{root: true, "unknown": false} {
		if reply, err := follower.direct.Resolve(ctx, &pb.ResolveRequest{Token: token}); err != nil || (reply.Rights != nil) != exists {
			t.Errorf("resolving %s gave %v and %v", token, reply, err)
		}
	}
}

// Two servers that each took the other for the leader would pass a call back and forth.
func TestCallIsRelayedOnce(t *testing.T) {
	servers := startCluster(t, 3, ACLSettings{})
	leader, follower, other := servers[0], servers[1], servers[2]
	relayed := &pb.Query{Topic: web, Consistency: pb.Consistency_LEADER, Relayed: true}
	_, err := other.options.Peers.LinkTo(leader.options.ID).Fetch(t.Context(), relayed)
	expect(t, "a relayed call at the leader", err, nil)
	_, err = other.options.Peers.LinkTo(follower.options.ID).Fetch(t.Context(), relayed)
	expect(t, "a relayed call at a follower", err, errkind.ErrNotLeader)

	// The leader counts every call against its rate, except one that comes marked from a server.
	leader.Reload(ACLSettings{}, rpc.RateLimits{Enforce: true})
	expect(t, "a write at the leader", leader.register("", "ext"), errkind.ErrRateLimited)
	expect(t, "a write through a follower", follower.register("", "ext"), nil)
}

func TestServerWithoutALeaderAnswersOnlyForItself(t *testing.T) {
	servers, ctx := startCluster(t, 2, withACLs), t.Context()
	leader, follower := servers[0], servers[1]
	must(t, leader.register(root, "ext"))
	eventually(t, "the follower has the instance", func() bool { return follower.instances(pb.Consistency_STALE) == 1 })
	leader.stop()
	eventually(t, "it says that it is isolated", func() bool {
		answer, err := follower.direct.Fetch(ctx, &pb.Query{Topic: web, Token: root})
		return err == nil && answer.Isolated && len(answer.Entries) == 1
	})
	_, err := follower.direct.Explain(ctx, &pb.Query{Topic: web, Token: root})
	expect(t, "an explanation", err, nil)
	_, err = follower.direct.Operate(ctx, &pb.OperatorRequest{Token: root, Operation: pb.Operation_LIST_PEERS})
	expect(t, "a list of the peers", err, nil)
	expect(t, "a write", follower.register(root, "other"), errkind.ErrNotLeader)

	// The token may only be too new for this server.
	_, err = follower.direct.Fetch(ctx, &pb.Query{Topic: web, Token: "unknown"})
	expect(t, "a read with an unknown token", err, errkind.ErrNotLeader)
	_, err = follower.direct.Explain(ctx, &pb.Query{Topic: web, Token: "unknown"})
	expect(t, "an explanation with an unknown token", err, errkind.ErrNotLeader)
	_, err = follower.direct.Resolve(ctx, &pb.ResolveRequest{Token: "unknown"})
	expect(t, "resolving an unknown token", err, errkind.ErrNotLeader)
}

func TestRetiringLeaderHandsOverAndTakesNoMoreWrites(t *testing.T) {
	servers := startCluster(t, 2, ACLSettings{})
	must(t, servers[0].Retire(t.Context()))
	expect(t, "a write", servers[0].register("", "ext"), errkind.ErrNotLeader)
	eventually(t, "the other leads", func() bool { return servers[1].Stats().Leads })
	must(t, servers[1].register("", "ext"))
}

func TestOperationsNeedTheirPermission(t *testing.T) {
	s, ctx := startCluster(t, 1, withACLs)[0], t.Context()
	write := func(change *pb.ACLChange) *pb.ACLRecords {
		reply, err := s.direct.Write(ctx, &pb.WriteRequest{Token: root, Write: &pb.WriteRequest_Acl{Acl: &pb.ACLWrite{Change: change}}})
		must(t, err)
		return reply.Records
	}
	// Each may do all that those before it may.
	tokens := []string{""}
	for _, access := range []string{"read", "write"} {
		write(&pb.ACLChange{Change: &pb.ACLChange_Policy{Policy: &pb.Policy{Name: access, Rules: fmt.Sprintf("operator = %q", access)}}})
		token := &pb.Token{Grants: &pb.Grants{Policies: []*pb.Reference{{Name: access}}}}
		tokens = append(tokens, write(&pb.ACLChange{Change: &pb.ACLChange_Token{Token: token}}).Tokens[0].SecretId)
	}
	for rank, token := range append(tokens, root) {
		check := func(what any, least int, err error) {
			if errors.Is(err, acl.ErrPermissionDenied) != (rank < least) {
				t.Errorf("%v with token %d gave %v; the first that may is %d", what, rank, err, least)
			}
		}
		for operation, least := range map[pb.Operation]int{
			pb.Operation_LIST_DRAINS: 0, pb.Operation_LIST_PEERS: 1, pb.Operation_PEER_HEALTH: 1,
			pb.Operation_REMOVE_PEER: 2, pb.Operation_TRANSFER_LEADER: 2, pb.Operation_ADMIT_PEER: 3,
		} {
			_, err := s.direct.Operate(ctx, &pb.OperatorRequest{Token: token, Operation: operation, Server: "none"})
			check(operation, least, err)
		}
		_, err := s.direct.Write(ctx, &pb.WriteRequest{Token: token, Write: &pb.WriteRequest_ForceLeave{ForceLeave: "none"}})
		check("force-leave", 2, err)
		_, _, err = s.options.Peers.SaveSnapshot(ctx, &pb.SnapshotRequest{Token: token})
		check("a backup", 3, err)
	}

	eventually(t, "the secret is required for a question about leases", func() bool {
		_, err := s.direct.Ask(ctx, &pb.LeaseQuestion{})
		return errors.Is(err, errkind.ErrNotLeader)
	})
	_, err := s.direct.Compare(ctx, &pb.Digest{Credential: &pb.Credential{Datacenter: "dc2", Node: "n1", Secret: make([]byte, 16)}})
	expect(t, "a call from another datacenter", err, errkind.ErrInvalid)
}

func TestRestoreTakesOnlyAWholeArchiveAndStartsANewEpoch(t *testing.T) {
	s, ctx := startCluster(t, 1, withACLs)[0], t.Context()
	client, epoch := s.options.Peers, s.fsm.catalog.State().Epoch
	must(t, s.register(root, "saved"))
	reader, _, err := client.SaveSnapshot(ctx, &pb.SnapshotRequest{Token: root})
	must(t, err)
	archive, err := io.ReadAll(reader)
	must(t, err)
	must(t, s.register(root, "later"))

	expect(t, "a short archive", client.RestoreSnapshot(ctx, root, bytes.NewReader(archive[:len(archive)-1])), api.ErrNotRestored)
	expect(t, "a restore with no token", client.RestoreSnapshot(ctx, "", bytes.NewReader(archive)), acl.ErrPermissionDenied)
	if got := s.instances(pb.Consistency_LEADER); got != 2 {
		t.Errorf("refused restores left %d instances, want 2", got)
	}
	must(t, client.RestoreSnapshot(ctx, root, bytes.NewReader(archive)))
	if got := s.instances(pb.Consistency_LEADER); got != 1 {
		t.Errorf("the restore left %d instances, want 1", got)
	}
	eventually(t, "agents are told of a new epoch", func() bool { return client.Status().GetEpoch() != epoch })
}

func TestCatalogOutlastsARestart(t *testing.T) {
	s := startCluster(t, 1, ACLSettings{})[0]
	must(t, s.register("", "ext"))
	s.stop()
	s = run(t, s.options)
	eventually(t, "it is ready", func() bool { return s.Ready() == nil })
	if got := s.instances(pb.Consistency_STALE); got != 1 {
		t.Errorf("it is ready with %d instances, want 1", got)
	}
}

func TestServerHaltsAtACommandThatItDoesNotKnow(t *testing.T) {
	s := startCluster(t, 1, ACLSettings{})[0]
	expect(t, "the command", s.node.Propose(&pb.Command{}), catalog.ErrUnknownCommand)
	if cause := <-s.Halted(); !strings.Contains(cause.Error(), "upgrade this server") {
		t.Errorf("it halted with %v", cause)
	}
	if err := s.register("", "ext"); err == nil || s.fsm.catalog.State().Node("ext") != nil {
		t.Errorf("a later entry was applied (%v)", err)
	}
}
