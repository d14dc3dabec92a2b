package localstate

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/pb"
)

// probedWeb has one check, with the same ID, whose result is good for 11 s.
func probedWeb() Service {
	s := service("web", 0)
	s.Checks[0].Definition.Definition = &pb.CheckDefinition{Type: pb.CheckType_TCP, Target: "here", Interval: int64(10 * time.Second), Timeout: int64(time.Second)}
	return s
}

func (r *rig) probe(id string, status pb.Status) {
	synctest.Wait()
	r.probes[id](checks.Result{Status: status})
	synctest.Wait()
}

// wantTold requires what the servers are told of a check, and whether the node's lease may be renewed.
func (r *rig) wantTold(id string, status pb.Status, vouches bool) {
	r.t.Helper()
	synctest.Wait()
	r.fakes.Lock()
	defer r.fakes.Unlock()
	if got, vouched := r.inventory[catalog.CheckKey(id)].Status, r.options.Clock.Now() < r.vouched; got != status || vouched != vouches {
		r.t.Fatalf("the servers are told %v, with a lease: %t; want %v and %t", got, vouched, status, vouches)
	}
}

func TestOverdueProbeHoldsBackTheLeaseUntilItAnswers(t *testing.T) {
	for how, miss := range map[string]func(*rig){
		"a restart": func(r *rig) { r.crash(time.Minute) },
		"a suspend": func(r *rig) {
			r.suspended.Add(int64(time.Minute))
			r.wantTold("web", passing, false)
			r.want("web", critical)
			time.Sleep(vouchEvery)
		},
		"a result that comes after a suspend": func(r *rig) {
			r.suspended.Add(int64(time.Minute))
			r.probe("web", passing)
		},
		"a probe that never ends": func(*rig) { time.Sleep(11*time.Second + probeGrace) },
	} {
		for _, answer := range []pb.Status{passing, critical, absent} {
			t.Run(how+"/"+answer.Word(), func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					r.must(r.add(probedWeb()))
					r.probe("web", passing)
					r.wantTold("web", passing, true)
					miss(r)
					r.wantTold("web", passing, false)
					r.want("web", critical)
					if from := r.standings["web"]; from != (checks.Standing{Status: passing, Overdue: true}) {
						t.Errorf("the probe starts from %+v", from)
					}
					if answer == absent {
						time.Sleep(rerunPatience)
						r.wantTold("web", critical, true)
						return
					}
					r.probe("web", answer)
					r.wantTold("web", answer, true)
				})
			})
		}
	}
}

func TestOverdueResultIsNotSyncedBeforeItsProbeAnswers(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		r.must(r.add(probedWeb()))
		r.probe("web", passing)
		c.take(11 * time.Second)
		if batches := c.take(probeGrace + rerunPatience - 1); len(batches) > 0 {
			t.Errorf("sent %v", batches)
		}
		if batches := c.take(1); len(batches) != 1 || batches[0].Items[0].Edit.GetCheck().GetStatus() != critical {
			t.Errorf("once its time was up, sent %v", batches)
		}
	})
}

func TestSuspendUsesUpATTL(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.must(r.add(service("web", time.Minute)))
		r.must(r.report("web", passing, ""))
		r.suspended.Add(int64(40 * time.Second))
		r.wantLeft("web", passing, 20*time.Second)
	})
}

func TestAliasIsRunAgainAfterASuspend(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		alias := &pb.CheckDefinition{Type: pb.CheckType_ALIAS, AliasNode: "other"}
		r.must(r.AddCheck(r.t.Context(), anyone, Check{Definition: &pb.LocalCheck{Id: "alias", Definition: alias}}))
		r.probe("alias", passing)
		time.Sleep(time.Hour)
		r.wantTold("alias", passing, true)
		r.suspended.Add(int64(time.Minute))
		time.Sleep(vouchEvery)
		r.wantTold("alias", passing, false)
		r.probe("alias", passing)
		r.wantTold("alias", passing, true)
	})
}

func TestResultBelongsToItsTarget(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*pb.CheckDefinition)
		want   pb.Status
	}{
		"another address": {func(d *pb.CheckDefinition) { d.Target = "there" }, critical},
		"another host":    {func(d *pb.CheckDefinition) { d.Header = map[string]*pb.Strings{"host": {Values: []string{"b"}}} }, critical},
		"another secret": {func(d *pb.CheckDefinition) {
			d.Header = map[string]*pb.Strings{"Authorization": {Values: []string{"b"}}}
		}, passing},
		"another interval": {func(d *pb.CheckDefinition) { d.Interval *= 2 }, passing},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(_ *testing.T, r *rig) {
				r.must(r.add(probedWeb()))
				r.probe("web", passing)
				old, again := r.probes["web"], probedWeb()
				test.change(again.Checks[0].Definition.Definition)
				r.must(r.add(again))
				old(checks.Result{Status: passing})
				r.wantTold("web", test.want, true)
				r.want("web", test.want)
			})
		})
	}
}

func TestRestartedProbeRunsWhenItWouldHave(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.must(r.add(probedWeb()))
		r.probe("web", passing)
		r.crash(9 * time.Second)
		r.wantTold("web", passing, true)
		if from := r.standings["web"]; from != (checks.Standing{Status: passing, Due: time.Second}) {
			t.Errorf("the probe starts from %+v", from)
		}
	})
}

func TestDrainOutlastsARestartAndAServerThatIsBehind(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		web := service("web", time.Minute).Definition.Service
		hear := func(server string, index uint64, drains ...*pb.Drain) {
			r.OnStatus(nil, &pb.ClusterStatus{Ready: true, Server: &pb.Peer{Id: server}, Leader: "leader", DrainsIndex: index, Drains: drains})
		}
		want := func(drains int) {
			t.Helper()
			if got := r.Drained(web); len(got) != drains {
				t.Fatalf("got the drains %v, want %d", got, drains)
			}
		}
		hear("leader", 5, &pb.Drain{}, &pb.Drain{ServiceName: "web", ServiceId: "web"}, &pb.Drain{ServiceName: "db", ServiceId: "db"})
		hear("follower", 4)
		want(2)
		r.crash(time.Minute)
		hear("of an older release", 0)
		want(2)
		hear("follower", 6, &pb.Drain{ServiceName: "its predecessor", ServiceId: "web"})
		want(0)
	})
}
