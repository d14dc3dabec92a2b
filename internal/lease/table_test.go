package lease

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

// bench is one server without peers.
type bench struct {
	*Table
	now time.Duration
}

func newBench() *bench { return &bench{NewTable(time.Hour, "server"), time.Hour} }

func (b *bench) pass(d time.Duration) {
	for end := b.now + d; b.now < end; {
		b.now += TickEvery
		b.Tick(b.now)
	}
}

func (b *bench) lease(check string, version uint64, ttl time.Duration) *pb.Lease {
	return &pb.Lease{CheckId: check, Version: version, Status: pb.Status_PASSING, Deadline: int64(b.now + ttl), Ttl: int64(ttl)}
}

func (b *bench) hear(agent string, leases ...*pb.Lease) {
	b.Receive(b.now, pb.AgentID(agent), &pb.LinkUp{SentAt: int64(b.now), Leases: leases})
}

func (b *bench) expect(agent, id string, floor uint64) catalog.StoredCheck {
	check := catalog.StoreCheck(&pb.Check{Id: id, Type: pb.CheckType_TTL, Status: pb.Status_PASSING, LeaseFloor: floor})
	b.track(b.now, pb.AgentID(agent), true)
	b.expectCheck(b.now, b.agent(pb.AgentID(agent)), id, check)
	return check
}

func (b *bench) wantStatus(t *testing.T, check catalog.StoredCheck, want pb.Status) {
	t.Helper()
	if v := b.Verdict(b.now, "a", check); v.Status != want || v.Unknown != (want == pb.Status_STATUS_UNSET) {
		t.Fatalf("verdict %+v, want %v", v, want)
	}
}

func TestMassExpiryTakesFewBatches(t *testing.T) {
	b := newBench()
	for agent := range 100 {
		for check := range 100 {
			b.hear(fmt.Sprint(agent), b.lease(fmt.Sprint(check), 1, 2*time.Second))
			b.expect(fmt.Sprint(agent), fmt.Sprint(check), 1)
		}
		b.pass(time.Duration(agent%2) * TickEvery)
	}
	var batches, marked int
	for range 400 {
		b.pass(TickEvery)
		marks := b.ExpiryRecords(b.now, 256)
		batches, marked = batches+min(len(marks), 1), marked+len(marks)
		for _, m := range marks {
			check := &pb.Check{Id: m.CheckId, Type: pb.CheckType_TTL, Status: pb.Status_PASSING, LeaseFloor: m.Floor, Expiry: m.Expiry}
			b.expectCheck(b.now, b.agent(m.Owner.AgentID()), m.CheckId, catalog.StoreCheck(check))
		}
	}
	if marked != 10_000 || batches > 100 {
		t.Errorf("%d marks in %d batches, want 10000 in at most 100", marked, batches)
	}
}

func TestOnlyNewsIsReportedAsChange(t *testing.T) {
	b := newBench()
	b.hear("a", b.lease("c", 1, time.Second))
	check := b.expect("a", "c", 1)
	b.TakeNews()
	for version := range uint64(20) {
		b.pass(900 * time.Millisecond)
		b.hear("a", b.lease("c", version+2, time.Second))
		if changed, marks := b.TakeNews().Changed, b.ExpiryRecords(b.now, 1); changed != nil || marks != nil {
			t.Fatalf("a renewal changed %v and marked %v", changed, marks)
		}
	}
	wantChange := func(status pb.Status) {
		t.Helper()
		b.wantStatus(t, check, status)
		if _, changed := b.TakeNews().Changed[Change{"a", catalog.CheckKey("c")}]; !changed {
			t.Fatalf("no change reported for %v", status)
		}
	}
	b.pass(time.Second + ViewGrace)
	wantChange(pb.Status_CRITICAL)
	b.hear("a", b.lease("c", 30, time.Second))
	wantChange(pb.Status_PASSING)
	warning := b.lease("c", 31, time.Second)
	warning.Status = pb.Status_WARNING
	b.hear("a", warning)
	wantChange(pb.Status_WARNING)
}

func TestSilent(t *testing.T) {
	b := newBench()
	b.track(b.now, "a", true)
	b.pass(quietPeriod - time.Second)
	if b.Silent("a") {
		t.Error("silent to a server that has just started")
	}
	for range 500 { // only a peer hears it
		b.now += TickEvery
		if b.Tick(b.now) != nil {
			b.Learn(b.now, b.now, &pb.LeaseAnswer{Reports: []*pb.LeaseReport{{Holder: "a", Heard: int64(b.now), Current: true}}})
		}
		if b.Silent("a") {
			t.Fatal("silent though a peer hears it")
		}
	}
	b.pass(silentAfter + pacing.LoadAllowance(0).PollEvery() + ViewGrace)
	if !b.Silent("a") || b.Silent("unknown") {
		t.Errorf("silent: the lost agent %t, an unknown one %t", b.Silent("a"), b.Silent("unknown"))
	}
	if b.hear("a"); b.Silent("a") {
		t.Error("still silent after a message")
	}
}

func TestSweepKeepsOnlyWhatMayBeNeeded(t *testing.T) {
	b := newBench()
	b.track(b.now, "a", true)
	ended := b.lease("ended", 4, time.Hour)
	ended.Ended = true
	b.hear("a", b.lease("unsynced", 1, time.Hour), b.lease("lapsed", 2, time.Second), b.lease("listed", 3, time.Second), ended)
	b.expect("a", "listed", 3)
	b.hear("stranger", b.lease("c", 1, time.Hour))
	b.pass(2 * orphanLife)
	for id, want := range map[string]bool{"unsynced": true, "listed": true, "lapsed": false, "ended": false} {
		if kept := b.agents["a"].find(id) != nil; kept != want {
			t.Errorf("%s: kept %t", id, kept)
		}
	}
	if b.agents["stranger"] != nil {
		t.Error("kept an agent that never had a node")
	}
	b.wantStatus(t, b.expect("a", "unsynced", 1), pb.Status_PASSING)
}

func TestRestartedServerGivesAgentsTimeToDial(t *testing.T) {
	b := newBench()
	check := b.expect("a", "c", 1)
	withSettledPeer := func(d time.Duration) {
		for end := b.now + d; b.now < end; b.now += TickEvery {
			if b.Tick(b.now) != nil {
				b.Learn(b.now, b.now, &pb.LeaseAnswer{Settled: true})
			}
		}
	}
	withSettledPeer(redial)
	b.wantStatus(t, check, pb.Status_STATUS_UNSET)
	withSettledPeer(2 * ViewGrace)
	b.wantStatus(t, check, pb.Status_CRITICAL)
}

func TestAnswersFromDuringAShortGapAreRead(t *testing.T) {
	b := newBench()
	b.hear("a", b.lease("c", 1, time.Second))
	check := b.expect("a", "c", 1)
	b.pass(time.Second + askAfter)
	b.now += hiccup - TickEvery
	b.Tick(b.now)
	b.wantStatus(t, check, pb.Status_STATUS_UNSET)
	b.pass(TickEvery)
	b.wantStatus(t, check, pb.Status_CRITICAL)
}

func TestSlowAnswerDoesNotCutALeaseShort(t *testing.T) {
	b := newBench()
	askedAt, early := b.now, b.lease("c", 2, 2*time.Second)
	b.pass(3 * time.Second)
	b.hear("a", b.lease("c", 1, 2*time.Second))
	check := b.expect("a", "c", 1)
	b.Learn(b.now, askedAt, &pb.LeaseAnswer{Reports: []*pb.LeaseReport{{Holder: "a", Leases: []*pb.Lease{early}}}})
	b.pass(time.Second)
	b.wantStatus(t, check, pb.Status_PASSING)
}

func TestNewStatusGetsAWholeRoundOfItsOwn(t *testing.T) {
	b := newBench()
	b.hear("a")
	b.expect("a", "c", 1)
	b.pass(askAfter + TickEvery)
	check := b.expect("a", "c", 2)
	b.pass(askAfter + judgeAfter - TickEvery)
	b.wantStatus(t, check, pb.Status_STATUS_UNSET)
	b.pass(2 * TickEvery)
	b.wantStatus(t, check, pb.Status_CRITICAL)
}

func TestAgentWithLoadAllowanceIsSilentLaterAndRenewsNoLater(t *testing.T) {
	b, issuer := newBench(), NewIssuer(1, time.Minute)
	b.pass(quietPeriod)
	b.track(b.now, "a", true)
	outbox := issuer.Open(b.now, b.now, func() {})
	outbox.Relax(pacing.AllowanceFor(1000))
	b.Receive(b.now, "a", outbox.Take(b.now))
	if next := outbox.Due() - b.now; next != 3*time.Second {
		t.Errorf("among 1000 agents the next message is due in %v, want 3s", next)
	}
	if after := b.SilentAfter("a"); after != 8*time.Second {
		t.Errorf("it is said to be silent after %v, want 8s", after)
	}
	if b.pass(8*time.Second - TickEvery); b.Silent("a") {
		t.Error("it is silent before its time")
	}
	if b.pass(2 * pacing.LoadAllowance(0).PollEvery()); !b.Silent("a") {
		t.Error("it is not silent after its time")
	}

	issuer.Renew(b.now, Renewal{Check: "web", Status: pb.Status_PASSING, TTL: time.Second, Deadline: b.now + time.Second})
	outbox.Take(b.now)
	issuer.Renew(b.now, Renewal{Check: "web", Status: pb.Status_PASSING, TTL: time.Second, Deadline: b.now + time.Second})
	if next := outbox.Due() - b.now; next != 50*time.Millisecond {
		t.Errorf("a renewal is due in %v, want 50ms whatever the load allowance", next)
	}
}

func TestLeaseMayBeBehindItsStatusByTheLoadAllowance(t *testing.T) {
	b := newBench()
	b.Receive(b.now, "a", &pb.LinkUp{SentAt: int64(b.now), LoadAllowance: int64(time.Second), Leases: []*pb.Lease{b.lease("c", 1, time.Minute)}})
	check := b.expect("a", "c", 2)
	for range 100 {
		b.pass(TickEvery)
		b.Learn(b.now, b.now, &pb.LeaseAnswer{Reports: []*pb.LeaseReport{{Holder: "a", Leases: []*pb.Lease{b.lease("c", 1, time.Minute)}}}})
		b.wantStatus(t, check, pb.Status_STATUS_UNSET)
	}
	b.pass(2 * (askAfter + judgeAfter))
	b.wantStatus(t, check, pb.Status_CRITICAL)
}

func TestLeaseOfAnAgentThatOnlyPeersHearGetsTheServersLoadAllowance(t *testing.T) {
	b := newBench()
	b.pass(quietPeriod)
	b.SetLoad(b.now, Load{Allowance: pacing.LoadAllowance(time.Second)})
	check := b.expect("a", "c", 2)
	b.pass(time.Second)
	b.wantStatus(t, check, pb.Status_STATUS_UNSET)
	b.pass(2 * (askAfter + judgeAfter))
	b.wantStatus(t, check, pb.Status_CRITICAL)
}

func TestStartedServerJudgesNoUnheardAgentWhileItKeepsSomeWaiting(t *testing.T) {
	b := newBench()
	check := b.expect("a", "c", 1)
	admit := func(d time.Duration, load Load) {
		for end := b.now + d; b.now < end; b.pass(time.Second) {
			b.SetLoad(b.now, load)
			b.hear(fmt.Sprint(b.now))
		}
	}
	admit(3*maxUnsettled, Load{Queued: true})
	b.wantStatus(t, check, pb.Status_STATUS_UNSET)

	// Agents that trickle in by themselves do not put the judgement off for ever.
	admit(maxUnsettled+time.Second, Load{})
	b.wantStatus(t, check, pb.Status_CRITICAL)
}

func TestStartedServerAsksForItsLeasesAFewAtATimeAndOnce(t *testing.T) {
	b, peer := newBench(), newBench()
	for agent := range 200 {
		for check := range 50 {
			peer.hear(fmt.Sprint(agent), peer.lease(fmt.Sprint(check), uint64(1+check), time.Minute))
			b.expect(fmt.Sprint(agent), fmt.Sprint(check), 1)
		}
	}
	var total, most int
	for range 500 {
		b.now += TickEvery
		if question := b.Tick(b.now); question != nil {
			answer, leases := peer.Answer(b.now, question), 0
			for _, report := range answer.Reports {
				leases += len(report.Leases)
			}
			total, most = total+leases, max(most, leases)
			b.Learn(b.now, b.now, answer)
		}
	}
	if total != 10_000 || most > 200 {
		t.Errorf("its peer sent %d leases, up to %d at a time; want each of 10000 once, and at most 200", total, most)
	}
}

func TestStartedServerAsksOnlyForWhatIsReadWhileAgentsArrive(t *testing.T) {
	b := newBench()
	check := b.expect("a", "c", 1)
	b.expect("unread", "c", 1)
	arrivals := 0
	askedDuring := func(d time.Duration, arriving bool) []string {
		asked := map[string]uint64{}
		for end := b.now + d; b.now < end; b.now += TickEvery {
			if arrivals++; arriving {
				b.hear(fmt.Sprint(arrivals))
			}
			maps.Copy(asked, b.Tick(b.now).GetHolders())
		}
		return slices.Sorted(maps.Keys(asked))
	}
	if asked := askedDuring(2*time.Second, true); len(asked) > 0 {
		t.Errorf("with no reader, it asked about %v", asked)
	}
	b.wantStatus(t, check, pb.Status_STATUS_UNSET)
	if asked := askedDuring(askAfter+2*TickEvery, true); !slices.Equal(asked, []string{"a"}) {
		t.Errorf("after a read of a, it asked about %v", asked)
	}
	if asked := askedDuring(lull+askAfter+2*TickEvery, false); !slices.Contains(asked, "unread") {
		t.Errorf("after a lull, it asked only about %v", asked)
	}
}

func TestLinkIsSentEachLeaseOnceAsItLastWas(t *testing.T) {
	issuer := NewIssuer(0, time.Minute)
	outbox := issuer.Open(0, 0, func() {})
	renew := func(check string, ended bool) {
		issuer.Renew(0, Renewal{Check: check, Status: pb.Status_PASSING, TTL: time.Minute, Deadline: time.Minute, Ended: ended})
	}
	want := func(leases ...string) {
		t.Helper()
		var got []string
		for _, lease := range outbox.Take(0).Leases {
			got = append(got, fmt.Sprint(lease.CheckId, " ", lease.Ended))
		}
		if slices.Sort(got); !slices.Equal(got, leases) {
			t.Errorf("sent %q, want %q", got, leases)
		}
	}
	renew("a", false)
	renew("b", false)
	renew("a", false)
	want("a false", "b false")
	want()
	renew("b", false)
	renew("a", true)
	issuer.Drop("a")
	issuer.Outrank(0, 1000)
	renew("b", false)
	want("a true", "b false")
}

func TestBurstOfNewLeasesSharesMessagesButBadNewsDoesNotWait(t *testing.T) {
	now, issuer := time.Hour, NewIssuer(1, time.Minute)
	outbox := issuer.Open(now, now, func() {})
	outbox.Take(now)
	for _, step := range []struct {
		check  string
		status pb.Status
		want   time.Duration
	}{{"a", pb.Status_PASSING, 0}, {"b", pb.Status_PASSING, newLeaseEvery}, {"a", pb.Status_CRITICAL, 0}} {
		issuer.Renew(now, Renewal{Check: step.check, Status: step.status, TTL: time.Minute, Deadline: now + time.Minute})
		if wait := outbox.Due() - now; wait != step.want {
			t.Errorf("%s, %v, waits for %v, want %v", step.check, step.status, wait, step.want)
		} else if wait == 0 {
			outbox.Take(now)
		}
	}
}

func TestDeadlinesThatWentOutEarlyAreCorrectedOnceTheyAreNear(t *testing.T) {
	now, issuer := time.Hour, NewIssuer(1, time.Minute)
	issuer.Renew(now, Renewal{Check: "web", Status: pb.Status_PASSING, TTL: time.Minute, Deadline: now + time.Minute})
	outbox := issuer.Open(now, now-time.Second, func() {}) // the server's hello took a second
	outbox.Take(now)
	if issuer.Observe(now, outbox, now); len(outbox.Take(now).Leases) != 0 {
		t.Error("a lease with a minute to go was sent again at once")
	}
	later := now + time.Minute - correctWithin
	issuer.Observe(later, outbox, later)
	if leases := outbox.Take(later).Leases; len(leases) != 1 || time.Duration(leases[0].Deadline) != now+time.Minute {
		t.Errorf("near its deadline the server got %v, want the lease with its true deadline", leases)
	}
}

func TestLongOutputsDoNotMakeALongMessage(t *testing.T) {
	issuer, output := NewIssuer(1, time.Minute), strings.Repeat("x", catalog.MaxOutputBytes)
	for check := range 2000 {
		issuer.Renew(0, Renewal{Check: fmt.Sprint(check), Status: pb.Status_CRITICAL, Output: output, TTL: time.Minute})
	}
	up := issuer.Open(0, 0, func() {}).Take(0)
	if size := proto.Size(up); len(up.Leases) != 2000 || size > 2*maxOutputBytes || up.Leases[0].Output != output {
		t.Errorf("the message has %d leases in %d bytes", len(up.Leases), size)
	}
}

func TestLeaseIsAnnouncedOnceWhenItsDeadlineComesNear(t *testing.T) {
	b := newBench()
	b.hear("a", b.lease("c", 1, 3*time.Second))
	b.expect("a", "c", 1)
	own := Change{"a", catalog.CheckKey("c")}
	after := func(d time.Duration, announced int, near bool) {
		t.Helper()
		b.pass(d)
		if got := b.TakeNews().Near; len(got) != announced || b.NearVerdict(b.now, own).Near != near {
			t.Fatalf("announced %v with the verdict %+v, want %d and near: %t", got, b.NearVerdict(b.now, own), announced, near)
		}
	}
	after(2*time.Second-TickEvery, 0, false)
	after(TickEvery, 1, true)
	after(500*time.Millisecond, 0, true)
	b.hear("a", b.lease("c", 2, 2*time.Second))
	after(0, 0, false)
	after(time.Second, 1, true)
	after(time.Second+ViewGrace, 0, false)
}

func TestNoCallGoesThroughEveryLease(t *testing.T) {
	const agents, checks = 300, 100
	b := newBench()
	for agent := range agents {
		var leases []*pb.Lease
		for check := range checks {
			b.expect(fmt.Sprint(agent), fmt.Sprint(check), 1)
			leases = append(leases, b.lease(fmt.Sprint(check), 1, 2*time.Second))
		}
		b.hear(fmt.Sprint(agent), leases...)
	}
	b.TakeNews()
	var near, changed, most int
	for range (2*time.Second + 250*time.Millisecond) / TickEvery {
		b.pass(TickEvery)
		news := b.TakeNews()
		near, changed, most = near+len(news.Near), changed+len(news.Changed), max(most, len(news.Near), len(news.Changed))
	}
	if near != agents*checks || changed != agents*checks || most > workAtOnce+checks {
		t.Errorf("%d leases were announced and %d judged in time, up to %d in one tick", near, changed, most)
	}
}

func TestSweepKeepsEachLeaseWithItsIDAndOutput(t *testing.T) {
	var s entries
	for n := range 1000 {
		s.add(fmt.Sprint("check-", n)).version = uint64(n)
		s.setOutput(fmt.Sprint("check-", n), strings.Repeat("x", n%4))
	}
	s.keep(func(e *entry) bool { return e.version%3 == 0 })
	for n := range 1000 {
		e := s.find(fmt.Sprint("check-", n))
		if (e != nil) != (n%3 == 0) || e != nil && (e.version != uint64(n) || len(s.output(e)) != n%4) {
			t.Fatalf("check %d is %+v", n, e)
		}
	}
}

func TestRenewalWaitsForTheNextMessageOnlyIfTheNodeWouldFailFirst(t *testing.T) {
	const nodeTTL, ttl = 15 * time.Second, 30 * time.Second
	for left, want := range map[time.Duration]time.Duration{20 * time.Second: nodeTTL / 3, 15 * time.Second: ttl / 20} {
		issuer := NewIssuer(1, nodeTTL)
		outbox := issuer.Open(0, 0, func() {})
		outbox.Relax(pacing.MaxAllowance)
		issuer.Renew(0, Renewal{Check: "web", Status: pb.Status_PASSING, TTL: ttl, Deadline: left})
		outbox.Take(0)
		issuer.Renew(0, Renewal{Check: "web", Status: pb.Status_PASSING, TTL: ttl, Deadline: ttl})
		if outbox.Due() != want {
			t.Errorf("with %v left it is due in %v, want %v", left, outbox.Due(), want)
		}
	}
}
