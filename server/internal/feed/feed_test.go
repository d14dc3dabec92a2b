package feed_test

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/internal/feed"
)

// deadlines is a judge that never gets to judge: a lease past its deadline stays unknown.
type deadlines map[string]time.Duration

func (d deadlines) Verdict(now time.Duration, _ pb.AgentID, check *pb.Check) lease.Verdict {
	return lease.Verdict{Unknown: now >= d[check.Id]+50*time.Millisecond, Status: check.Status, Deadline: d[check.Id]}
}

func (d deadlines) EarliestDeadline(now time.Duration) lease.Verdict {
	weakest := lease.Verdict{Deadline: 1000 * time.Hour}
	for id, deadline := range d {
		if deadline < weakest.Deadline {
			weakest = d.Verdict(now, "", &pb.Check{Id: id})
		}
	}
	return weakest
}

func (d deadlines) NodeVerdict(now time.Duration, holder pb.AgentID) lease.Verdict {
	return d.Verdict(now, "", &pb.Check{Id: string(holder), Status: pb.Status_PASSING})
}

func (d deadlines) EarliestNodeDeadline(now time.Duration, holders iter.Seq[pb.AgentID]) lease.Verdict {
	nodes := deadlines{}
	for holder := range holders {
		nodes[string(holder)] = d[string(holder)]
	}
	return nodes.EarliestDeadline(now)
}

func (deadlines) NotPassing() []lease.Change                        { return nil }
func (deadlines) MaybeWithdrawn() []lease.Change                    { return nil }
func (deadlines) Failing(pb.AgentID, string) []lease.FailingCheck   { return nil }
func (deadlines) Withdrawal(*pb.Node, *pb.Service) lease.Withdrawal { return lease.NotWithdrawn }

func apply(t *testing.T, hub *feed.Hub, command *pb.Command) {
	t.Helper()
	txn := hub.State().Begin()
	if err := txn.Apply(hub.State().Index+1, command); err != nil {
		t.Fatal(err)
	}
	state, changes := txn.Commit()
	hub.Publish(state, changes.Instances)
}

func open(t *testing.T, watcher *feed.Watcher, topic catalog.Topic) *feed.Feed {
	t.Helper()
	f, err := watcher.Open(topic)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func external(node, name, id string, status pb.Status) *pb.Command {
	return &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{
		Node: &pb.Node{Name: node, Address: "192.0.2.1"}, Service: &pb.Service{Id: id, Name: name},
		Checks: []*pb.Check{{Id: id, ServiceId: id, Status: status}},
	}}}
}

func TestDeltasAddUpToTheWholeAndHideWhatTheTokenMayNotSee(t *testing.T) {
	policy, err := acl.Parse(`node_prefix "" { policy = "read" } service "open" { policy = "read" }`)
	if err != nil {
		t.Fatal(err)
	}
	rights := acl.NewAuthorizer("reader", false, policy)
	for _, topic := range []catalog.Topic{
		catalog.NewTopic(pb.TopicKind_TOPIC_SERVICE, "OPEN", true), catalog.NewTopic(pb.TopicKind_TOPIC_NODE, "n0", true),
		catalog.NewTopic(pb.TopicKind_TOPIC_STATE, "critical", true), catalog.NewTopic(pb.TopicKind_TOPIC_NAMES, "", false),
		catalog.NewTopic(pb.TopicKind_TOPIC_INSTANCES, "", false),
	} {
		r, hub := rand.New(rand.NewPCG(1, uint64(topic.Kind))), feed.NewHub(clock.New(), deadlines{})
		f, held := open(t, hub.NewWatcher(), topic), map[string]*pb.Entry{}
		reader := feed.Reader{Rights: rights}
		for step := range 1000 {
			node, id := fmt.Sprint("n", r.IntN(2)), fmt.Sprint("i", r.IntN(4))
			if r.IntN(3) == 0 {
				apply(t, hub, &pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: node, ServiceId: id}}})
			} else {
				apply(t, hub, external(node, []string{"open", "open", "secret"}[r.IntN(3)], id, pb.Status(1+r.IntN(3))))
			}
			if r.IntN(3) > 0 {
				continue
			}
			answer := f.Answer(reader)
			if reader.Cursor = answer.Cursor; answer.Whole {
				clear(held)
			}
			for _, key := range answer.Removed {
				delete(held, key)
			}
			for _, entry := range answer.Entries {
				held[entry.Key] = entry
			}

			want, hidden := map[string]*pb.Entry{}, false
			for _, key := range hub.State().Keys(topic) {
				if entry := topic.Narrow(hub.State().Entry(topic, key)); entry.GetService().GetName() == "secret" {
					hidden = true
				} else if entry != nil {
					if want[key] = entry; topic.Kind == pb.TopicKind_TOPIC_STATE {
						entry.Node, entry.Service = &pb.Node{Name: entry.Node.Name}, &pb.Service{Id: entry.Service.Id, Name: entry.Service.Name}
					}
				}
			}
			if difference := cmp.Diff(want, held, protocmp.Transform()); difference != "" || answer.Filtered != hidden {
				t.Fatalf("%v, step %d: filtered is %v, want %v\n%s", topic, step, answer.Filtered, hidden, difference)
			}
		}
	}
}

func TestOnlyATopicsOwnWatchersWakeAndGetOnlyTheChange(t *testing.T) {
	hub := feed.NewHub(clock.New(), deadlines{})
	for n := range 100 {
		apply(t, hub, external("node", "web", fmt.Sprint(n), pb.Status_PASSING))
	}
	watcher := hub.NewWatcher()
	f := open(t, watcher, catalog.NewTopic(pb.TopicKind_TOPIC_SERVICE, "web", true))
	reader := feed.Reader{Rights: acl.AllowAll()}
	reader.Cursor = f.Answer(reader).Cursor

	apply(t, hub, external("node", "db", "db", pb.Status_PASSING))
	if dirty := watcher.TakeDirty(); len(dirty) > 0 {
		t.Errorf("another service woke %v", maps.Keys(dirty))
	}
	apply(t, hub, external("node", "web", "7", pb.Status_CRITICAL))
	if answer := f.Answer(reader); len(watcher.TakeDirty()) != 1 || answer.Whole || len(answer.Entries) != 1 {
		t.Errorf("one change gave %v", answer)
	}
}

func TestAnswerIsNeverGoodForLongPastADeadline(t *testing.T) {
	t.Run("of a check", func(t *testing.T) { testDeadline(t, "beat") })
	t.Run("of a node", func(t *testing.T) { testDeadline(t, "agent") })
}

func testDeadline(t *testing.T, short string) {
	// The check is in the first topic, and should be in the second once it expires.
	for _, topic := range []catalog.Topic{catalog.NewTopic(pb.TopicKind_TOPIC_NODE, "node", true), catalog.NewTopic(pb.TopicKind_TOPIC_STATE, "critical", true)} {
		synctest.Test(t, func(t *testing.T) {
			now := clock.New()
			judge := deadlines{"beat": now.Now() + time.Hour, "agent": now.Now() + time.Hour}
			judge[short] = now.Now() + 3*time.Second
			hub := feed.NewHub(now, judge)
			apply(t, hub, &pb.Command{Change: &pb.Command_Sync{Sync: &pb.SyncCommand{Node: "node", Holder: "agent", Edits: []*pb.Edit{
				{Edit: &pb.Edit_Node{Node: &pb.Node{Name: "node"}}},
				{Edit: &pb.Edit_Check{Check: &pb.Check{Id: "beat", Type: pb.CheckType_TTL, Status: pb.Status_PASSING}}},
			}}}})
			f := open(t, hub.NewWatcher(), topic)
			goodFor := func(after, want time.Duration) {
				t.Helper()
				time.Sleep(after)
				got := time.Duration(0) // for no answer
				if answer := f.Answer(feed.Reader{Rights: acl.AllowAll(), Offset: time.Hour}); answer != nil {
					got = time.Duration(answer.GoodUntil) - time.Hour - now.Now()
				}
				if got != want {
					t.Errorf("%v: the answer is good for %v, want %v", topic, got, want)
				}
			}
			goodFor(0, time.Second)
			goodFor(2500*time.Millisecond, 675*time.Millisecond)
			judge[short] += time.Second // a renewal in good time wakes nobody, yet must be noticed
			goodFor(100*time.Millisecond, time.Second)
			goodFor(1500*time.Millisecond, 75*time.Millisecond) // being judged
			goodFor(60*time.Millisecond, 0)
		})
	}
}
