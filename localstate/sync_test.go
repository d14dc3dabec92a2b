package localstate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
)

// fakeCluster records batches, and agrees with every digest.
type fakeCluster struct {
	mu           sync.Mutex
	batches      []*pb.Batch
	down, failed bool
	refuse       string // a service's ID
	stretch      uint32
	digests      int
}

func (c *fakeCluster) Compare(context.Context, uint64) (*pb.Comparison, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.down {
		return nil, errors.New("no leader")
	}
	c.digests++
	return &pb.Comparison{Equal: true, Failed: c.failed, Stretch: c.stretch}, nil
}

func (c *fakeCluster) Sync(_ context.Context, batch *pb.Batch) (*pb.BatchResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.batches = append(c.batches, proto.CloneOf(batch)); c.down {
		return nil, errors.New("no leader")
	}
	c.failed = c.failed && !batch.Recover
	result := &pb.BatchResult{LastBatch: batch.Id}
	for _, item := range batch.Items {
		if s := item.Edit.GetService(); s != nil && s.Id == c.refuse {
			result.Refusals = append(result.Refusals, &pb.Refusal{Kind: pb.ItemKind_SERVICE, Id: s.Id, Reason: "denied"})
			for _, check := range item.Checks {
				result.Refusals = append(result.Refusals, &pb.Refusal{Kind: pb.ItemKind_CHECK, Id: check.Edit.GetCheck().Id, Reason: "denied"})
			}
		}
	}
	return result, nil
}

func (c *fakeCluster) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// take returns the batches sent until d from now.
func (c *fakeCluster) take(d time.Duration) (batches []*pb.Batch) {
	time.Sleep(d)
	synctest.Wait()
	c.set(func() { batches, c.batches = c.batches, nil })
	return batches
}

func withCluster(t *testing.T, test func(*testing.T, *rig, *fakeCluster)) {
	withRig(t, func(t *testing.T, r *rig) {
		c := &fakeCluster{}
		go r.Sync(t.Context(), c)
		c.take(0)
		test(t, r, c)
	})
}

func TestBacklogLeavesInBoundedBatchesWorstFirst(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		some := func(prefix string, n int, notes string) (services []Service) {
			for i := range n {
				s := service(fmt.Sprint(prefix, i), time.Hour)
				s.Checks[0].Definition.Notes = notes
				if prefix == "dying" {
					s.Checks[0].Status, s.Checks[0].Definition.Definition.Ttl = passing, int64(time.Second)
				}
				services = append(services, s)
			}
			return configured(services...)
		}
		listed := slices.Concat(some("dying", 300, ""), some("rising", 1, ""))
		r.must(r.Reload(t.Context(), listed, nil))
		c.take(0)
		c.set(func() { c.down, c.failed = true, true })
		r.Recheck()
		r.must(r.Reload(t.Context(), slices.Concat(listed, some("big", 100, strings.Repeat("x", 16<<10))), nil))
		r.must(r.report("rising0", passing, ""))
		c.take(2 * time.Second)
		c.set(func() { c.down = false })

		var order string
		for _, batch := range c.take(time.Second) {
			size := 0
			for _, item := range batch.Items {
				switch size += proto.Size(item); {
				case item.Edit.GetCheck().GetStatus() == critical:
					order += "w"
				case item.Edit.GetService() != nil && len(item.Checks) == 1:
					order += "s"
				case item.Edit.GetCheck().GetStatus() == passing:
					order += "b"
				default:
					t.Errorf("unexpected item %v", item)
				}
			}
			if len(batch.Items) > maxBatchItems || size > maxBatchBytes {
				t.Errorf("a batch has %d items and %d bytes", len(batch.Items), size)
			}
			if batch.Recover && strings.Count(order, "w") < 300 {
				t.Error("serfHealth was restored before the last worse status")
			}
		}
		if order != strings.Repeat("w", 300)+strings.Repeat("s", 100)+"b" || c.failed {
			t.Errorf("worse, services and better came as %s; still failed: %t", order, c.failed)
		}
	})
}

func TestBatchIsResentUnchanged(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		c.set(func() { c.down = true })
		r.must(r.add(service("web", time.Hour)))
		first := c.take(0)[0]
		r.must(r.report("web", passing, ""))
		c.set(func() { c.down = false })
		if got := c.take(time.Second); len(got) != 2 || !proto.Equal(got[0], first) || got[1].After != first.Id {
			t.Errorf("after %v came %v", first, got)
		}
	})
}

func TestOutputAloneIsSyncedLazily(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		r.must(errors.Join(r.add(service("web", time.Hour)), r.report("web", passing, "one")))
		c.take(0)
		r.must(r.report("web", passing, "one"))
		if got := c.take(5 * time.Minute); got != nil {
			t.Errorf("a plain heartbeat sent %v", got)
		}
		r.must(errors.Join(r.report("web", passing, "two"), r.report("web", passing, "three")))
		if early, got := c.take(time.Minute-1), c.take(1); early != nil || len(got) != 1 || got[0].Items[0].Edit.GetCheck().Output != "three" {
			t.Errorf("sent %v early and %v when due", early, got)
		}
	})
}

func TestRefusedItemBacksOffAndHoldsUpNothing(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		wantStates := func(web string) {
			t.Helper()
			c.take(0)
			for _, item := range r.SyncStatus() {
				if want := map[string]string{"web": web, "db": api.SyncSynced}[item.ID]; item.State != want {
					t.Errorf("%+v, want %s", item, want)
				}
			}
		}
		c.set(func() { c.refuse = "web" })
		r.must(errors.Join(r.add(service("web", time.Hour)), r.add(service("db", time.Hour)), r.report("web", passing, "")))
		wantStates(api.SyncRefused)
		for delay := firstRetry; delay < 4*maxRetry; delay *= 2 {
			if early, due := c.take(min(delay, maxRetry)-1), c.take(1); early != nil || len(due) != 1 || due[0].Items[0].Edit.GetService() == nil {
				t.Fatalf("waiting %v: sent %v early and %v when due", delay, early, due)
			}
		}
		c.set(func() { c.refuse = "" })
		r.RetryRefused()
		wantStates(api.SyncSynced)
	})
}

func TestCheckIsRemovedWithATokenThatHasARightToIt(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		web := func(token string, checks ...string) Service {
			s := service("web", time.Hour)
			s.Definition.Token = token
			for _, id := range checks {
				s.Checks = append(s.Checks, ttlCheck(id, "web", time.Hour))
				s.Checks[len(s.Checks)-1].Definition.Token = token
			}
			return s
		}
		wantToken := func(want string) {
			t.Helper()
			var got []string
			for _, batch := range c.take(0) {
				for _, item := range batch.Items {
					if item.Edit.GetRemoveCheck() != "" {
						got = append(got, item.Token)
					}
				}
			}
			if !slices.Equal(got, []string{want}) {
				t.Errorf("removed with %q, want %q", got, want)
			}
		}
		r.must(r.Reload(t.Context(), configured(web("own", "a", "b", "c")), nil))
		c.take(0)
		r.must(r.Reload(t.Context(), configured(web("own", "a", "b")), nil))
		wantToken("own")
		r.must(r.RemoveCheck(t.Context(), Caller{Token: "caller", Rights: anyone.Rights}, "b"))
		wantToken("caller")
		r.must(r.AddService(t.Context(), anyone, web("newer"), true))
		wantToken("newer")
		if l := r.lease("a"); l.Check != "" || len(r.SyncStatus()) != 2 {
			t.Errorf("left over: lease %+v, items %v", l, r.SyncStatus())
		}
	})
}

// slowDisk takes 10 ms over each commit.
type slowDisk struct{ Disk }

func (d slowDisk) Commit(changes Writes) error {
	time.Sleep(10 * time.Millisecond)
	return d.Disk.Commit(changes)
}

func TestStreamOfRegistrationsSharesBatchesButBadNewsDoesNotWait(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		r.must(r.add(service("old", time.Hour)))
		r.must(r.report("old", passing, ""))
		c.take(0)
		r.disk = slowDisk{r.disk}
		var clients sync.WaitGroup
		for n := range 60 { // one every 5 ms, so that there is always one on its way to disk
			clients.Go(func() {
				time.Sleep(time.Duration(n) * 5 * time.Millisecond)
				if err := r.add(service(fmt.Sprint("new-", n), time.Hour)); err != nil {
					t.Error(err)
				}
			})
		}
		if batches := c.take(2*gatherFor + gatherFor/2); len(batches) != 2 {
			t.Errorf("%d batches in 25 commits, want one for each %v", len(batches), gatherFor)
		}
		clients.Go(func() {
			if err := r.report("old", critical, ""); err != nil {
				t.Error(err)
			}
		})
		if batches := c.take(0); len(batches) == 0 || batches[0].Items[0].Edit.GetCheck().GetStatus() != critical {
			t.Errorf("a failure was followed at once by %v, want a batch that begins with it", batches)
		}
		clients.Wait()
	})
}

func TestLeaderMayStretchTheTimeBetweenDigestsButNotWithoutEnd(t *testing.T) {
	for stretch, times := range map[uint32]int{0: 1, 5: 5, 1 << 31: pacing.MaxDigestStretch} {
		withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
			c.set(func() { c.stretch, c.digests = stretch, 0 })
			r.Recheck()
			c.take(time.Hour)
			c.set(func() {
				if least, most := 120/times, 360/times+1; c.digests < least || c.digests > most {
					t.Errorf("a stretch of %d gave %d digests in an hour, want %d to %d", stretch, c.digests, least, most)
				}
			})
		})
	}
}

func TestReturningServerCallsForADigestOnlyIfItLeadsOrHasNews(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*pb.ClusterStatus)
		want   bool
	}{
		"a follower":                    {func(*pb.ClusterStatus) {}, false},
		"the leader":                    {func(n *pb.ClusterStatus) { n.Leader = "a" }, true},
		"another epoch":                 {func(n *pb.ClusterStatus) { n.Epoch++ }, true},
		"a term that no other has told": {func(n *pb.ClusterStatus) { n.Term++ }, true},
		"a change to the node":          {func(n *pb.ClusterStatus) { n.Disturbed++ }, true},
		"a catalog without this node":   {func(n *pb.ClusterStatus) { n.Registered = false }, true},
	} {
		s := New(Options{}, noDisk{})
		s.tracker.compared(&pb.Comparison{Equal: true, Epoch: 7})
		s.tracker.compare = false
		news := &pb.ClusterStatus{Server: &pb.Peer{Id: "a"}, Leader: "b", Ready: true, Registered: true, Epoch: 7}
		test.change(news)
		if s.OnStatus(nil, news); s.tracker.compare != test.want {
			t.Errorf("after a new link to %s, a digest is due: %v", name, s.tracker.compare)
		}
	}
}

func TestTenThousandExpiriesTakeFewBatches(t *testing.T) {
	withCluster(t, func(t *testing.T, r *rig, c *fakeCluster) {
		var checks []Check
		for n := range 10_000 {
			check := ttlCheck(fmt.Sprint(n), "", time.Minute)
			check.Status, check.Definition.FromConfig = passing, true
			checks = append(checks, check)
		}
		r.must(r.Reload(t.Context(), nil, checks))
		c.take(time.Second)
		batches, expired := c.take(time.Minute), 0
		for _, batch := range batches {
			expired += len(batch.Items)
		}
		if expired != len(checks) || len(batches) > 50 {
			t.Errorf("%d expiries came in %d batches, want all in at most 50", expired, len(batches))
		}
	})
}
