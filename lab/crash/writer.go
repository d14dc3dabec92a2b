//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/muster-registry/muster/api"
)

// A writer makes one change at a time to services that are its alone.
type writer struct {
	agent       api.Agent
	random      *rand.Rand
	services    []string
	ledger      ledger
	sent, saved int
}

// run writes until a request fails, which leaves it in flight.
func (w *writer) run(ctx context.Context) error {
	for {
		id := w.services[w.random.IntN(len(w.services))]
		p := w.ledger[id]
		next, err := w.change(ctx, id, p.acknowledged)
		if err != nil {
			p.inFlight = &next
			return err
		}
		p.acknowledged = next
		w.saved++
	}
}

// change sends a random write, and returns the instance as it is if that write is made.
func (w *writer) change(ctx context.Context, id string, i instance) (instance, error) {
	w.sent++
	mark := fmt.Sprint("write-", w.sent)
	switch choice := w.random.IntN(10); {
	case i == instance{}:
		i.Status = api.StatusCritical
		fallthrough
	case choice < 3:
		i.Revision, i.FirstCheckRevision, i.SecondCheckRevision = mark, mark, mark
		return i, w.agent.RegisterService(ctx, api.ServiceRegistration{
			Name: id, Meta: map[string]string{"revision": mark},
			Checks: []api.CheckRegistration{
				{CheckID: firstCheck(id), Notes: mark, TTL: api.Duration(24 * time.Hour)},
				{CheckID: secondCheck(id), Notes: mark, TTL: api.Duration(24 * time.Hour)},
			},
		})
	case choice < 5:
		return instance{}, w.agent.DeregisterService(ctx, id)
	case choice < 8:
		// Some outputs fill most of a page, so that pages split and merge.
		i.Output = fmt.Sprintf("%s%*s", mark, w.random.IntN(1<<w.random.IntN(12))+1, ".")
		i.Status = []string{api.StatusPassing, api.StatusWarning, api.StatusCritical}[w.random.IntN(3)]
		return i, w.agent.UpdateCheck(ctx, firstCheck(id), api.CheckUpdate{Status: i.Status, Output: i.Output})
	case i.Maintenance == "":
		i.Maintenance = mark
		return i, w.agent.SetServiceMaintenance(ctx, id, true, mark)
	default:
		i.Maintenance = ""
		return i, w.agent.SetServiceMaintenance(ctx, id, false, "")
	}
}
