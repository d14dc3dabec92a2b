package feed_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/internal/feed"
	"github.com/muster-registry/muster/server/internal/liveness"
	"github.com/muster-registry/muster/server/internal/servertest"
)

// world is a hub on real leases. Nothing ticks, so a lease past its deadline stays unknown.
type world struct {
	*servertest.Catalog
	hub     *feed.Hub
	leases  *liveness.Leases
	watcher *feed.Watcher
	clock   clock.Clock
	version uint64
	t       *testing.T
}

func newWorld(t *testing.T) *world {
	w := &world{Catalog: servertest.NewCatalog(t), clock: clock.New(), t: t}
	w.leases = liveness.New(w.clock, "server")
	w.hub = feed.NewHub(w.clock, w.leases)
	w.leases.Notify(w.hub)
	w.Applied, w.watcher = w.leases.Apply, w.hub.NewWatcher()
	return w
}

func (w *world) open(kind pb.TopicKind, name string, health bool) *feed.Feed {
	w.t.Helper()
	f, err := w.watcher.Open(catalog.NewTopic(kind, name, health))
	servertest.Must(w.t, err)
	return f
}

func (w *world) register(node, name, id string, status pb.Status) {
	w.Commit(&pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{
		Node: &pb.Node{Name: node, Address: "192.0.2.1"}, Service: &pb.Service{Id: id, Name: name},
		Checks: []*pb.Check{{Id: id, ServiceId: id, Status: status}},
	}}})
}

// renew gives the leases of the agent on "node", and of its check "beat".
func (w *world) renew(node, check time.Duration) {
	now, agent := w.clock.Now(), servertest.Agent("node")
	w.version += 2
	w.leases.Receive(agent, &pb.LinkUp{
		SentAt: int64(now), Node: &pb.NodeLease{Version: w.version, Deadline: int64(now + node), Ttl: int64(time.Hour), Digest: w.State().InventoryDigest(agent)},
		Leases: []*pb.Lease{{CheckId: "beat", Version: w.version - 1, Status: pb.Status_PASSING, Deadline: int64(now + check), Ttl: int64(time.Hour)}},
	})
}

// reader holds what its answers add up to.
type reader struct {
	feed.Reader
	held map[string]string
	last *pb.Answer
}

func (r *reader) take(t *testing.T, f *feed.Feed) {
	t.Helper()
	r.last = f.Answer(r.Reader)
	r.Cursor = r.last.Cursor
	if r.last.Whole {
		r.held = map[string]string{}
	}
	for _, key := range r.last.Removed {
		delete(r.held, key)
	}
	entries, err := r.last.DecodeEntries()
	servertest.Must(t, err)
	for i, entry := range entries {
		r.held[entry.Key] = string(r.last.Entries[i])
	}
}

func (w *world) changeAtRandom(r *rand.Rand) {
	node, id := []string{"n0", "n0", "n0", "N0", "n1"}[r.IntN(5)], fmt.Sprint("i", r.IntN(6))
	switch r.IntN(20) {
	case 0:
		w.Commit(&pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: node}}})
	case 1, 2:
		w.Commit(&pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{
			Node: &pb.Node{Name: node, Address: "192.0.2.1"}, Checks: []*pb.Check{{Id: "disk", Status: pb.Status(1 + r.IntN(3))}},
		}}})
	case 3, 4, 5, 6, 7:
		w.Commit(&pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: node, ServiceId: id}}})
	default:
		w.register(node, []string{"open", "open", "secret"}[r.IntN(3)], id, pb.Status(1+r.IntN(3)))
	}
}

func TestPiecesAndChangesAddUpToTheWholeAndHideWhatTheTokenMayNotSee(t *testing.T) {
	policy, err := acl.Parse(`node_prefix "n" { policy = "read" } service "open" { policy = "read" }`)
	servertest.Must(t, err)
	rights := acl.NewAuthorizer("reader", false, policy)
	for _, topic := range []catalog.Topic{
		catalog.NewTopic(pb.TopicKind_TOPIC_SERVICE, "OPEN", true), catalog.NewTopic(pb.TopicKind_TOPIC_NODE, "n0", true),
		catalog.NewTopic(pb.TopicKind_TOPIC_STATE, "critical", true), catalog.NewTopic(pb.TopicKind_TOPIC_NAMES, "", false),
		catalog.NewTopic(pb.TopicKind_TOPIC_INSTANCES, "", false), catalog.NewTopic(pb.TopicKind_TOPIC_NODES, "", false),
	} {
		for _, pieceBytes := range []int{0, 150} {
			r, w := rand.New(rand.NewPCG(1, uint64(topic.Kind))), newWorld(t)
			f, follower, compared := w.open(topic.Kind, topic.Name, topic.Health), &reader{Reader: feed.Reader{Rights: rights, PieceBytes: pieceBytes}}, 0
			for step := range 1500 {
				if r.IntN(3) == 0 {
					w.changeAtRandom(r)
					continue
				}
				if follower.take(t, f); follower.last.More {
					if follower.last.GoodUntil != 0 {
						t.Fatalf("%v: a piece that is not the last may be served", topic)
					}
					continue
				}
				compared++
				want, hidden := map[string]string{}, false
				for entry := range w.State().Entries(topic, "") {
					switch {
					case topic.Narrow(entry) == nil:
					case rights.MaySee(entry.Node.GetName(), entry.Service.Name):
						want[entry.Key] = string(entry.AppendTo(nil, topic))
					default:
						hidden = true
					}
				}
				if difference := cmp.Diff(want, follower.held); difference != "" || follower.last.Filtered != hidden {
					t.Fatalf("%v, step %d: filtered is %v, want %v\n%s", topic, step, follower.last.Filtered, hidden, difference)
				}
			}
			if compared < 100 {
				t.Errorf("%v was whole only %d times", topic, compared)
			}
		}
	}
}

func TestTokenIsNotToldOfTheRemovalOfWhatItMayNotSee(t *testing.T) {
	w, blind := newWorld(t), &reader{Reader: feed.Reader{Rights: acl.NewAuthorizer("blind", false)}}
	w.register("node", "secret", "secret", pb.Status_PASSING)
	f := w.open(pb.TopicKind_TOPIC_INSTANCES, "", true)
	blind.take(t, f)
	w.Commit(&pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: "node"}}})
	if blind.take(t, f); blind.last.Whole || len(blind.last.Removed) > 0 {
		t.Errorf("it got %v", blind.last)
	}
}

func TestOnlyTheTopicsThatAChangeBearsOnWakeAndGetOnlyTheChange(t *testing.T) {
	w := newWorld(t)
	for n := range 100 {
		w.register("node", "web", fmt.Sprint(n), pb.Status_PASSING)
	}
	feeds := map[*feed.Feed]string{
		w.open(pb.TopicKind_TOPIC_SERVICE, "web", true): "health", w.open(pb.TopicKind_TOPIC_SERVICE, "web", false): "listing",
		w.open(pb.TopicKind_TOPIC_NAMES, "", false): "names", w.open(pb.TopicKind_TOPIC_NODES, "", false): "nodes",
	}
	readers := map[*feed.Feed]*reader{}
	for f := range feeds {
		readers[f] = &reader{Reader: feed.Reader{Rights: acl.AllowAll()}}
		readers[f].take(t, f)
	}
	wakes := func(want ...string) {
		t.Helper()
		var got []string
		for f := range w.watcher.TakeDirty() {
			got = append(got, feeds[f])
			if readers[f].take(t, f); readers[f].last.Whole || len(readers[f].last.Entries) != 1 {
				t.Errorf("one change gave %s %v", feeds[f], readers[f].last)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("it woke %q, want %q", got, want)
		}
	}
	w.register("node", "db", "db", pb.Status_PASSING)
	wakes("names")
	w.register("node", "web", "7", pb.Status_CRITICAL)
	wakes("health")
	w.register("node", "web", "one more", pb.Status_PASSING)
	wakes("health", "listing")
}

func TestAnswerIsNeverGoodForLongPastADeadline(t *testing.T) {
	t.Run("of a check", func(t *testing.T) { testDeadline(t, func(w *world, d time.Duration) { w.renew(time.Hour, d) }) })
	t.Run("of a node", func(t *testing.T) { testDeadline(t, func(w *world, d time.Duration) { w.renew(d, time.Hour) }) })
}

func testDeadline(t *testing.T, renew func(*world, time.Duration)) {
	// The check is in the first two topics, and should be in the third once it expires.
	for kind, name := range map[pb.TopicKind]string{pb.TopicKind_TOPIC_NODE: "node", pb.TopicKind_TOPIC_SERVICE: "web", pb.TopicKind_TOPIC_STATE: "critical"} {
		for _, afresh := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				w, beat := newWorld(t), servertest.Check("beat", "web", pb.Status_PASSING)
				beat.GetCheck().Type = pb.CheckType_TTL
				w.Sync("node", servertest.Node("node"), servertest.Service("web"), beat)
				renew(w, 3*time.Second)
				f, who := w.open(kind, name, true), feed.Reader{Rights: acl.AllowAll(), Offset: time.Hour}
				goodFor := func(after, want time.Duration, quiet bool) {
					t.Helper()
					time.Sleep(after)
					if afresh { // a new feed has missed the announcement
						w.watcher.Close(f)
						w.hub = feed.NewHub(w.clock, w.leases)
						w.leases.Announce()
						w.leases.Notify(w.hub)
						w.hub.Replace(w.State())
						w.watcher = w.hub.NewWatcher()
						f = w.open(kind, name, true)
					}
					answer, got := f.Answer(who), time.Duration(0) // for no answer
					if answer != nil {
						got, who.Cursor = time.Duration(answer.GoodUntil)-time.Hour-w.clock.Now(), answer.Cursor
					}
					if got != want || answer.GetQuiet() != quiet {
						t.Errorf("%s: the answer is good for %v, want %v; quiet is %t", name, got, want, answer.GetQuiet())
					}
				}
				goodFor(0, time.Second, true)
				goodFor(2500*time.Millisecond, 675*time.Millisecond, false)
				renew(w, 1500*time.Millisecond) // a renewal in good time wakes nobody, yet must be noticed
				goodFor(100*time.Millisecond, time.Second, true)
				goodFor(1500*time.Millisecond, 75*time.Millisecond, false) // being judged
				goodFor(60*time.Millisecond, 0, false)
			})
		}
	}
}

func TestLargeTopicComesInPiecesOfTheSizeAskedFor(t *testing.T) {
	const instances, pieceBytes = 300, 8 << 10
	w := newWorld(t)
	for n := range instances {
		w.register("node", "web", fmt.Sprint(n, strings.Repeat("x", 100)), pb.Status_PASSING)
	}
	f, r := w.open(pb.TopicKind_TOPIC_INSTANCES, "", true), &reader{Reader: feed.Reader{Rights: acl.AllowAll(), PieceBytes: pieceBytes}}
	inPieces := func(what string) {
		t.Helper()
		sent := 0
		for more := true; more; more = r.last.More {
			r.take(t, f)
			sent += len(r.last.Entries)
			if size := len(slices.Concat(r.last.Entries...)); size > pieceBytes+1000 {
				t.Fatalf("a piece of %s has %d bytes", what, size)
			}
		}
		if sent != instances {
			t.Errorf("%s took %d entries, want %d", what, sent, instances)
		}
	}
	inPieces("the topic")
	w.Drain(&pb.Drain{Node: "node"})
	inPieces("a change to the whole node")
}

func TestReaderThatIsTooFarBehindGetsAWholeAnswer(t *testing.T) {
	for why, fallBehind := range map[string]func(*world){
		"more changes than entries": func(w *world) {
			for n := range 200 {
				w.register("node", "web", "web", pb.Status(1+n%2))
			}
		},
		"an old change": func(w *world) {
			w.register("node", "web", "web", pb.Status_WARNING)
			time.Sleep(time.Minute)
			w.hub.Sweep()
		},
		"a restore": func(w *world) { w.leases.Restore(w.State()) },
	} {
		synctest.Test(t, func(t *testing.T) {
			w, r := newWorld(t), &reader{Reader: feed.Reader{Rights: acl.AllowAll()}}
			f := w.open(pb.TopicKind_TOPIC_SERVICE, "web", true)
			r.take(t, f)
			fallBehind(w)
			if r.take(t, f); !r.last.Whole {
				t.Errorf("after %s it got %v", why, r.last)
			}
		})
	}
}

func TestNoAnswerIsGivenDuringARestore(t *testing.T) {
	w := newWorld(t)
	f := w.open(pb.TopicKind_TOPIC_NODES, "", false)
	w.hub.Suspend()
	if answer := f.Answer(feed.Reader{Rights: acl.AllowAll()}); answer != nil || len(w.watcher.TakeDirty()) != 1 {
		t.Errorf("it answered %v, or did not wake its watcher", answer)
	}
}

func TestFloodOfNamesEvictsOnlyIdleFeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		open := func(name string) *feed.Feed { return w.open(pb.TopicKind_TOPIC_SERVICE, name, true) }
		busy, idle := open("busy"), open("idle")
		w.watcher.Close(idle)
		var last *feed.Feed
		for n := range 20_001 {
			last = open(fmt.Sprint(n))
			w.watcher.Close(last)
		}
		if open("busy") != busy || open("idle") == idle || open("20000") != last {
			t.Error("it did not keep the feed in use and the newest, and drop the oldest")
		}
		w.watcher.Close(last)
		time.Sleep(2 * time.Minute)
		w.hub.Sweep()
		if open("busy") != busy || open("20000") == last {
			t.Error("a sweep did not drop the idle feed alone")
		}
	})
}

func TestMissingLeaseWakesWhoWaitsForItAndIsNoChangeForAnyone(t *testing.T) {
	w, beat := newWorld(t), servertest.Check("beat", "web", pb.Status_PASSING)
	beat.GetCheck().Type = pb.CheckType_TTL
	w.Sync("node", servertest.Node("node"), servertest.Service("web"), beat)
	waiting, other, who := w.open(pb.TopicKind_TOPIC_SERVICE, "web", true), w.open(pb.TopicKind_TOPIC_NODE, "node", true), feed.Reader{Rights: acl.AllowAll()}
	for range 2 { // the second looks only at what held up the first
		if answer := waiting.Answer(who); answer != nil {
			t.Fatalf("with no lease it answered %v", answer)
		}
	}
	w.renew(time.Hour, time.Hour)
	dirty := w.watcher.TakeDirty()
	if _, woken := dirty[waiting]; !woken || len(dirty) > 1 || len(waiting.Answer(who).GetEntries()) != 1 || other.Answer(who).Cursor.Sequence != 0 {
		t.Errorf("%d feeds woke; the one that waited: %t", len(dirty), woken)
	}
}
