package localstate

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
)

func TestRegisteringAgainIsNoSignOfLife(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.must(r.Reload(t.Context(), configured(service("web", 10*time.Second)), nil))
		r.want("web", critical)
		r.must(errors.Join(r.report("web", warning, ""), r.SetMaintenance(t.Context(), anyone, "web", true, "")))
		time.Sleep(4 * time.Second)

		fromFile, overHTTP := service("web", 10*time.Second), service("web", time.Minute)
		fromFile.Checks[0].Status, overHTTP.Checks[0].Status = warning, passing
		r.must(r.Reload(t.Context(), configured(fromFile), nil))
		r.must(r.AddService(t.Context(), anyone, overHTTP, true))
		r.want(ServiceMaintenancePrefix+"web", critical)
		r.wantLeft("web", warning, 6*time.Second)
	})
}

func TestExplicitStatusIsABeatAndAShorterTTLBinds(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		web := service("web", time.Minute)
		web.Checks[0].Status = passing
		r.must(r.add(web))
		time.Sleep(30 * time.Second)
		r.must(r.add(web))
		r.wantLeft("web", passing, time.Minute)
		r.must(r.add(web))
		r.want("web", critical)
		r.must(errors.Join(r.report("web", passing, ""), r.add(service("web", time.Second))))
		r.wantLeft("web", passing, time.Second)
	})
}

func TestRefusedChangeLeavesNothingBehind(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.must(errors.Join(r.add(service("web", time.Hour)), r.Reload(t.Context(), configured(service("old", time.Hour)), nil)))
		with := func(check Check) Service {
			s := service("db", time.Hour)
			s.Checks = append(s.Checks, check)
			return s
		}
		r.refuse(r.add(with(ttlCheck("web", "db", time.Hour))), errkind.ErrConflict)
		r.refuse(r.Reload(t.Context(), configured(service("new", time.Hour), with(ttlCheck("web", "db", time.Hour))), nil), errkind.ErrConflict)
		r.refuse(r.add(with(ttlCheck("planted", "web", time.Hour))), errkind.ErrInvalid)
		r.refuse(r.add(with(ttlCheck(catalog.SerfCheckID, "db", time.Hour))), errkind.ErrInvalid)
		r.refuse(r.AddCheck(t.Context(), anyone, ttlCheck("c", "db", time.Hour)), errkind.ErrNotFound)

		crowded, garbled := service("db", time.Hour), service("db", time.Hour)
		for i := range catalog.MaxChecksPerService {
			crowded.Checks = append(crowded.Checks, ttlCheck(fmt.Sprint(i), "db", time.Hour))
		}
		r.refuse(r.add(crowded), errkind.ErrInvalid)
		garbled.Definition.Token = "\xff"
		r.refuse(r.add(garbled), errkind.ErrInvalid)
		r.refuse(r.RemoveCheck(t.Context(), Caller{Token: "\xff", Rights: acl.AllowAll()}, "web"), errkind.ErrInvalid)

		r.must(r.report("old", passing, ""))
		r.crash(0)
		if services, checks := r.Count(); services != 2 || checks != 2 {
			t.Errorf("left with %v and %v", r.Services(), r.Checks())
		}
		r.must(r.Reload(t.Context(), nil, nil))
		r.want("web", critical)
		if l := r.lease("old"); r.Service("old") != nil || l.Status != critical || !l.Ended {
			t.Errorf("a service that left the configuration has the lease %+v", l)
		}
	})
}

func TestNodeHasALimit(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		many := make([]Check, catalog.MaxItemsPerNode+1)
		for i := range many {
			many[i] = ttlCheck(fmt.Sprint(i), "", time.Hour)
		}
		r.refuse(r.Reload(t.Context(), nil, many), errkind.ErrInvalid)
		r.must(r.add(service("web", time.Hour)))
	})
}

func TestFullDiskNeitherPinsPassingNorRaisesAnAlarm(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.must(errors.Join(r.add(service("web", 10*time.Second)), r.report("web", passing, "")))
		r.full.Store(true)
		r.refuse(r.add(service("db", time.Hour)), errFull)
		r.refuse(r.RemoveService(t.Context(), anyone, "web"), errFull)
		r.refuse(r.report("db", passing, ""), errkind.ErrNotFound)
		time.Sleep(9 * time.Second)
		r.refuse(r.report("web", passing, ""), errFull)
		time.Sleep(9 * time.Second)
		r.want("web", passing)
		r.refuse(r.report("web", warning, ""), errFull)
		time.Sleep(9 * time.Second)
		r.refuse(r.report("web", passing, ""), errFull) // it renews, but the better status needs the disk

		r.full.Store(false)
		time.Sleep(2 * retrySaveEvery)
		r.crash(0)
		r.want("db", absent)
		r.wantLeft("web", warning, 8*time.Second)
	})
}

func TestAuthorisation(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ctx, web, db := t.Context(), service("web", time.Hour), service("db", time.Hour)
		caller := Caller{Token: "secret", Rights: acl.NewAuthorizer("id", false, acl.ServiceIdentity("web"))}
		db.Checks[0].Definition.Token = "db-secret"
		r.must(errors.Join(r.add(db), r.AddService(ctx, caller, web, false), r.Beat(ctx, caller, "web", passing, "")))
		usurper := service("db", time.Hour)
		usurper.Definition.Service.Name = "web"
		for name, err := range map[string]error{
			"register":                  r.AddService(ctx, caller, service("cache", time.Hour), false),
			"take over an ID":           r.AddService(ctx, caller, usurper, false),
			"deregister":                r.RemoveService(ctx, caller, "db"),
			"add a check":               r.AddCheck(ctx, caller, ttlCheck("c", "db", time.Hour)),
			"add a node's check":        r.AddCheck(ctx, caller, ttlCheck("c", "", time.Hour)),
			"remove a check":            r.RemoveCheck(ctx, caller, "db"),
			"maintenance":               r.SetMaintenance(ctx, caller, "", true, ""),
			"beat":                      r.Beat(ctx, caller, "db", passing, ""),
			"beat with a revoked token": r.Beat(ctx, Caller{Token: "db-secret", Rights: acl.DenyAll()}, "db", passing, ""),
			"beat with an unknown one":  r.Beat(ctx, Caller{Token: "other", Rights: acl.DenyAll(), Unresolved: true}, "db", passing, ""),
		} {
			if !errors.Is(err, acl.ErrPermissionDenied) {
				t.Errorf("%s: %v", name, err)
			}
		}
		r.want("db", critical)
		r.must(r.Beat(ctx, Caller{Token: "db-secret", Rights: acl.DenyAll(), Unresolved: true}, "db", passing, ""))
	})
}
