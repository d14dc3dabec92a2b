package localstate

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	passing  = pb.Status_PASSING
	warning  = pb.Status_WARNING
	critical = pb.Status_CRITICAL
	absent   = pb.Status_STATUS_UNSET
)

var (
	anyone  = Caller{Rights: acl.AllowAll()}
	errFull = errors.New("no space left on device")
)

// rig is a running State on a real database, in fake time. It stands in for all of the State's collaborators.
type rig struct {
	*State
	t    *testing.T
	path string
	stop func()
	full atomic.Bool

	fakes     sync.Mutex
	version   uint64
	leases    map[string]lease.Renewal
	probes    map[string]func(checks.Result)
	standings map[string]checks.Standing
	inventory map[catalog.ItemKey]catalog.Summary
	vouched   time.Duration
	suspended atomic.Int64
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: filepath.Join(t.TempDir(), "agent.db")}
		r.start()
		defer func() { r.stop() }()
		test(t, r)
	})
}

func (r *rig) start() {
	r.leases, r.probes = map[string]lease.Renewal{}, map[string]func(checks.Result){}
	r.standings, r.inventory, r.vouched = map[string]checks.Standing{}, map[catalog.ItemKey]catalog.Summary{}, 0
	own := clock.WithSuspends(func(time.Time) time.Duration { return time.Duration(r.suspended.Load()) })
	s, err := Open(Options{
		Path: r.path, NodeName: "node", OutputLimit: 4096, OutputDelay: time.Minute,
		Clock: own, Logger: slog.New(slog.DiscardHandler), Leases: r, Probes: fakeProbes{r}, Tokens: r,
	})
	r.must(err)
	s.disk = fillableDisk{s.disk, &r.full}
	s.Start(&pb.Node{Name: "node"})
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx) })
	r.State, r.stop = s, func() {
		cancel()
		running.Wait()
		r.must(s.Close())
	}
}

// crash ends the State with no chance to save, and starts another after down.
func (r *rig) crash(down time.Duration) {
	synctest.Wait()
	r.full.Store(true)
	r.stop()
	r.full.Store(false)
	time.Sleep(down)
	r.start()
}

type fillableDisk struct {
	Disk
	full *atomic.Bool
}

func (d fillableDisk) Commit(changes Writes) error {
	if d.full.Load() {
		return errFull
	}
	return d.Disk.Commit(changes)
}

func (r *rig) Renew(renewal lease.Renewal) uint64 {
	r.fakes.Lock()
	defer r.fakes.Unlock()
	r.version++
	r.leases[renewal.Check] = renewal
	return r.version
}

func (r *rig) Drop(check string) {
	r.fakes.Lock()
	defer r.fakes.Unlock()
	delete(r.leases, check)
}

func (r *rig) Report(items map[catalog.ItemKey]catalog.Summary) {
	r.fakes.Lock()
	defer r.fakes.Unlock()
	maps.Copy(r.inventory, items)
}

func (r *rig) Batched(uint64) {}

func (r *rig) Vouch(until time.Duration) {
	r.fakes.Lock()
	defer r.fakes.Unlock()
	r.vouched = until
}

func (r *rig) lease(check string) lease.Renewal {
	r.fakes.Lock()
	defer r.fakes.Unlock()
	return r.leases[check]
}

func (r *rig) Agent() string            { return "agent-token" }
func (r *rig) Registration(bool) string { return "default-token" }

type fakeProbes struct{ *rig }

func (p fakeProbes) Start(check *pb.LocalCheck, from checks.Standing, report func(checks.Result)) {
	p.fakes.Lock()
	defer p.fakes.Unlock()
	p.probes[check.Id], p.standings[check.Id] = report, from
}

func (p fakeProbes) Stop(id string) { delete(p.probes, id) }

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) refuse(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (r *rig) add(s Service) error { return r.AddService(r.t.Context(), anyone, s, false) }

func (r *rig) report(id string, status pb.Status, output string) error {
	return r.Beat(r.t.Context(), anyone, id, status, output)
}

func (r *rig) want(id string, status pb.Status) *pb.Check {
	r.t.Helper()
	var found *pb.Check
	for _, c := range r.Checks() {
		if c.Check.Id == id {
			found = c.Check
		}
	}
	if found.GetStatus() != status {
		r.t.Fatalf("check %q is {%v}, want %v", id, found, status)
	}
	return found
}

// wantLeft requires a check to keep its status, and its lease too, for exactly d more.
func (r *rig) wantLeft(id string, status pb.Status, d time.Duration) {
	r.t.Helper()
	if l := r.lease(id); l.Status != status || l.Deadline-r.options.Clock.Now() != d {
		r.t.Fatalf("the lease is %v for %v, want %v for %v", l.Status, l.Deadline-r.options.Clock.Now(), status, d)
	}
	time.Sleep(d - 1)
	r.want(id, status)
	time.Sleep(time.Nanosecond)
	r.want(id, critical)
}

func ttlCheck(id, serviceID string, ttl time.Duration) Check {
	return Check{Definition: &pb.LocalCheck{Id: id, Name: id, ServiceId: serviceID, Definition: &pb.CheckDefinition{Type: pb.CheckType_TTL, Ttl: int64(ttl)}}}
}

// service has one check, with the same ID.
func service(id string, ttl time.Duration) Service {
	return Service{&pb.LocalService{Service: &pb.Service{Id: id, Name: id, PassingWeight: 1}}, []Check{ttlCheck(id, id, ttl)}}
}

func configured(services ...Service) []Service {
	for _, s := range services {
		s.Definition.FromConfig = true
		for _, c := range s.Checks {
			c.Definition.FromConfig = true
		}
	}
	return services
}
