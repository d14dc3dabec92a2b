package lease

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

// linked is a server without peers, and the agent "a".
type linked struct {
	*bench
	t      *testing.T
	issuer *Issuer
	outbox *Outbox
	batch  uint64
}

func newLinked(t *testing.T) *linked {
	l := &linked{bench: newBench(), t: t}
	l.pass(quietPeriod)
	l.restart()
	l.sync(&pb.Edit{Edit: &pb.Edit_Node{Node: &pb.Node{Name: "a"}}}, web(1))
	l.talk()
	return l
}

func web(port uint32) *pb.Edit {
	return &pb.Edit{Edit: &pb.Edit_Service{Service: &pb.Service{Id: "web", Name: "web", Port: port}}}
}

func stored(state *catalog.State, node, id string) catalog.StoredService {
	for service := range state.ServicesOn(node) {
		if service.ID == id {
			return service
		}
	}
	return catalog.StoredService{}
}

func (l *linked) restart() {
	l.issuer, l.batch = NewIssuer(uint64(l.now), DefaultNodeTTL), uint64(l.now)<<8
	l.outbox = l.issuer.Open(l.now, l.now, func() {})
	l.issuer.Batched(l.batch)
	l.issuer.Vouch(l.now, forever)
	l.issuer.Report(l.now, map[catalog.ItemKey]catalog.Summary{catalog.NodeKey: catalog.SummarizeNode(&pb.Node{})})
	l.move(1)
}

func (l *linked) move(port uint32) {
	l.issuer.Report(l.now, map[catalog.ItemKey]catalog.Summary{catalog.ServiceKey("web"): catalog.SummarizeService(web(port).GetService())})
}

func (l *linked) commit(command *pb.Command) {
	txn := l.catalog.Begin()
	if err := txn.Apply(l.catalog.Index+1, command); err != nil {
		l.t.Fatal(err)
	}
	state, changes := txn.Commit()
	l.Apply(l.now, state, changes)
}

func (l *linked) sync(edits ...*pb.Edit) {
	l.batch++
	l.issuer.Batched(l.batch)
	l.commit(&pb.Command{Change: &pb.Command_Sync{Sync: &pb.SyncCommand{
		Node: "a", Holder: "a", Batch: l.batch, After: l.catalog.SyncState("a").GetLastBatch(), Edits: edits,
	}}})
}

// talk sends a message, and the whole inventory if the server asks. It reports whether it did.
func (l *linked) talk() (asked bool) {
	if asked = l.Receive(l.now, "a", l.outbox.Take(l.now)); asked {
		l.outbox.SendInventory(l.now)
		l.Receive(l.now, "a", l.outbox.Take(l.now))
	}
	return asked
}

func (l *linked) wantNode(want pb.Status) {
	l.t.Helper()
	if v := l.NodeVerdict(l.now, "a"); v.Status != want || v.Unknown != (want == pb.Status_STATUS_UNSET) {
		l.t.Fatalf("the node's verdict is %+v, want %v", v, want)
	}
}

func (l *linked) wantWithdrawal(state *catalog.State, want Withdrawal) {
	l.t.Helper()
	if got := l.Withdrawal(state.Node("a"), stored(state, "a", "web")); got != want {
		l.t.Fatalf("the withdrawal is %v, want %v", got, want)
	}
}

func TestLaterOfLinkAndRaftDecidesWhereAnInstanceIs(t *testing.T) {
	l := newLinked(t)
	l.move(2)
	l.sync(web(2))
	l.wantWithdrawal(l.catalog, NotWithdrawn) // Raft came first
	l.move(3)
	l.talk()
	l.wantWithdrawal(l.catalog, Moved)
	before := l.catalog
	l.sync(web(3))
	l.wantWithdrawal(l.catalog, NotWithdrawn)

	l.talk()
	l.pass(ViewLife)
	l.wantWithdrawal(before, Moved) // for a reader that began before the entry
	l.pass(ViewLife + TickEvery)
	if items := l.agents["a"].node.inventory.items; len(items)+len(l.MaybeWithdrawn()) > 0 {
		t.Errorf("a node that is in sync still costs %v", items)
	}
}

func TestNodeOnANewAddressWithdrawsTheInstancesThatUseIt(t *testing.T) {
	l := newLinked(t)
	l.issuer.Report(l.now, map[catalog.ItemKey]catalog.Summary{catalog.NodeKey: catalog.SummarizeNode(&pb.Node{Address: "192.0.2.2"})})
	l.talk()
	l.wantWithdrawal(l.catalog, Moved)
	l.sync(&pb.Edit{Edit: &pb.Edit_Service{Service: &pb.Service{Id: "db", Name: "db", Address: "192.0.2.9"}}})
	if got := l.Withdrawal(l.catalog.Node("a"), stored(l.catalog, "a", "db")); got != NotWithdrawn {
		t.Errorf("an instance with its own address: %v", got)
	}
}

func TestRestartedAgentSendsItsInventoryOnlyIfThatChanged(t *testing.T) {
	l := newLinked(t)
	l.pass(time.Second)
	if l.restart(); l.talk() {
		t.Error("the server asked for an inventory that it has")
	}
	l.pass(time.Second)
	l.restart()
	l.issuer.Report(l.now, map[catalog.ItemKey]catalog.Summary{catalog.ServiceKey("web"): {}})
	l.issuer.node.recent = nil
	l.outbox = l.issuer.Open(l.now, l.now, func() {}) // the removal was long before this link
	if !l.talk() {
		t.Error("the server did not ask for an inventory that changed")
	}
	l.wantWithdrawal(l.catalog, Deregistered)
}

func TestChangeDuringAnOutageNeedsNoWholeInventory(t *testing.T) {
	l := newLinked(t)
	l.move(2)
	restarted := func() *bench {
		b := newBench()
		b.now = l.now
		for _, id := range b.BeginRestore(l.catalog) {
			b.RestoreAgent(b.now, id)
		}
		return b
	}
	linkedTo, other := restarted(), restarted()
	if linkedTo.Receive(l.now, "a", l.issuer.Open(l.now, l.now, func() {}).Take(l.now)) {
		t.Error("the server that the agent reached asked for the whole inventory")
	}
	question := &pb.LeaseQuestion{
		Clock: int64(l.now), Holders: map[string]uint64{"a": 0}, Inventories: map[string]*pb.KnownInventory{"a": other.knownInventory(other.agent("a"))},
	}
	answer := linkedTo.Answer(l.now, question)
	other.Learn(l.now, l.now, answer)
	if got := other.Withdrawal(l.catalog.Node("a"), stored(l.catalog, "a", "web")); answer.Reports[0].Node.Complete || got != Moved {
		t.Errorf("its peer was told %v, and has the withdrawal %v", answer, got)
	}
}

func TestLeaseThatIsHeldBackIsWaitedForButNotForEver(t *testing.T) {
	for _, comes := range []bool{true, false} {
		l := newLinked(t)
		l.pass(DefaultNodeTTL - 100*time.Millisecond)
		l.restart()
		l.issuer.Vouch(l.now, 0)
		l.talk()
		l.pass(awaitNodeLease - TickEvery)
		l.wantNode(pb.Status_STATUS_UNSET)
		if comes {
			if l.issuer.Vouch(l.now, forever); l.outbox.Due() > l.now {
				t.Error("the lease does not leave at once")
			}
			l.talk()
			l.wantNode(pb.Status_PASSING)
			continue
		}
		l.talk()
		l.pass(2 * ViewGrace)
		l.wantNode(pb.Status_CRITICAL)
	}
}

func TestAgentWithoutNodeTTLGetsFiveSecondsOrItsAllowanceForSilence(t *testing.T) {
	for slack, want := range map[time.Duration]time.Duration{0: 5 * time.Second, 2 * time.Second: 8 * time.Second} {
		l := newLinked(t)
		l.pass(time.Second)
		l.Receive(l.now, "a", &pb.LinkUp{SentAt: int64(l.now), LoadAllowance: int64(slack)})
		l.pass(want)
		l.wantNode(pb.Status_PASSING)
		l.pass(ViewGrace)
		l.wantNode(pb.Status_CRITICAL)

		// Its lease brings no bad news, so only its sync may restore it.
		l.commit(&pb.Command{Change: &pb.Command_Departures{Departures: &pb.NodeStatusChanges{Time: 1, Failed: []*pb.Owner{{Node: "a", Holder: "a"}}}}})
		l.hear("a")
		l.wantNode(pb.Status_CRITICAL)
	}
}

func TestPeerWithoutNodeLeasesVouchesByWhenItHeardTheAgent(t *testing.T) {
	l := newLinked(t)
	var heard time.Duration
	withOlderPeer := func(d time.Duration, hears bool) {
		for end := l.now + d; l.now < end; l.now += TickEvery {
			if hears {
				heard = l.now
			}
			if l.Tick(l.now) != nil {
				l.Learn(l.now, l.now, &pb.LeaseAnswer{Reports: []*pb.LeaseReport{{Holder: "a", Heard: int64(heard)}}})
			}
		}
	}
	withOlderPeer(time.Minute, true)
	withOlderPeer(DefaultNodeTTL, false)
	l.wantNode(pb.Status_PASSING)
	withOlderPeer(ViewGrace, false)
	l.wantNode(pb.Status_CRITICAL)
}

func TestAgentSpeaksThreeTimesInItsNodeTTLWhateverItsLoadAllowance(t *testing.T) {
	for ttl, want := range map[time.Duration]time.Duration{1500 * time.Millisecond: 500 * time.Millisecond, 6 * time.Second: 2 * time.Second, time.Hour: 5 * time.Second} {
		outbox := NewIssuer(1, ttl).Open(time.Hour, time.Hour, func() {})
		outbox.Relax(pacing.MaxAllowance)
		if outbox.Take(time.Hour); outbox.Due()-time.Hour != want {
			t.Errorf("with a node_ttl of %v, the next message is due in %v, want %v", ttl, outbox.Due()-time.Hour, want)
		}
	}
}

func TestLargestInventoryTravelsInBoundedParts(t *testing.T) {
	l, items := newLinked(t), map[catalog.ItemKey]catalog.Summary{}
	for n := range catalog.MaxItemsPerNode - 1 {
		items[catalog.CheckKey(fmt.Sprint(strings.Repeat("x", 100), n))] = catalog.Summary{Status: pb.Status_CRITICAL}
	}
	l.issuer.Report(l.now, items)
	parts, joiner := Split(l.outbox.Take(l.now)), Joiner{}
	for i, part := range parts {
		size := proto.Size(part)
		if whole, err := joiner.Add(part); err != nil || whole != (i == len(parts)-1) || size > maxPartBytes*11/10 {
			t.Fatalf("part %d of %d has %d bytes; whole: %t; error %v", i+1, len(parts), size, whole, err)
		}
	}
	if l.Receive(l.now, "a", parts[len(parts)-1]) || len(l.Failing("a", "")) != len(items) {
		t.Errorf("the server has %d of %d failing checks", len(l.Failing("a", "")), len(items))
	}
}
