package localstate

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// erraticDisk takes its time, so that changes pile up behind a commit, and fails one in three.
type erraticDisk struct {
	Disk
	rng *rand.Rand
}

func (d erraticDisk) Commit(changes Writes) error {
	if time.Sleep(time.Duration(d.rng.IntN(5)) * time.Millisecond); d.rng.IntN(3) == 0 {
		return errFull
	}
	return d.Disk.Commit(changes)
}

func TestOverlappingChangesLeaveMemoryAndDiskAlike(t *testing.T) {
	for seed := range uint64(30) {
		withRig(t, func(t *testing.T, r *rig) {
			r.mu.Lock()
			r.disk = erraticDisk{r.disk, rand.New(rand.NewPCG(seed, 0))}
			r.mu.Unlock()
			var callers sync.WaitGroup
			for caller := range uint64(4) {
				rng := rand.New(rand.NewPCG(seed, 1+caller))
				callers.Go(func() {
					for range 25 {
						time.Sleep(time.Duration(rng.IntN(3000)) * time.Microsecond)
						if err := r.randomChange(rng); err != nil && !errors.Is(err, errFull) && !errors.Is(err, errkind.ErrNotFound) && !errors.Is(err, errkind.ErrConflict) {
							t.Error(err)
						}
					}
				})
			}
			callers.Wait()
			time.Sleep(time.Minute)
			before := r.summary()
			if r.crash(0); r.summary() != before {
				t.Errorf("seed %d: in memory\n%son disk\n%s", seed, before, r.summary())
			}
		})
	}
}

func (r *rig) randomChange(rng *rand.Rand) error {
	id, other, ttl := fmt.Sprint(rng.IntN(2)), fmt.Sprint(rng.IntN(3)), time.Duration(1+rng.IntN(2))*time.Hour
	switch ctx := r.t.Context(); rng.IntN(9) {
	case 0, 1:
		return r.AddService(ctx, anyone, service(id, ttl), rng.IntN(2) == 0)
	case 2:
		return r.RemoveService(ctx, anyone, id)
	case 3:
		return r.AddCheck(ctx, anyone, ttlCheck(other, id, ttl))
	case 4:
		return r.RemoveCheck(ctx, anyone, other)
	default:
		return r.report(other, pb.Status(1+rng.IntN(3)), fmt.Sprint(rng.Int()))
	}
}

func (r *rig) summary() string {
	summary := fmt.Sprintln(r.Services())
	for _, c := range r.Checks() {
		summary += fmt.Sprintln(c.Check, c.Service.GetId(), c.LastHeartbeat.UnixNano(), c.ExpiresAt.UnixNano(), r.lease(c.Check.Id).TTL)
	}
	return summary
}
