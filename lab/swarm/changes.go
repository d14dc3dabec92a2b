//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

const (
	watchedServices = 10
	// One change in timedEvery is to a watched service.
	timedEvery = 5
)

// span is a stretch of time.
type span struct{ from, to time.Time }

func (s span) length() time.Duration    { return s.to.Sub(s.from) }
func (s span) overlaps(other span) bool { return s.from.Before(other.to) && other.from.Before(s.to) }

// stopwatch times status changes from the heartbeat until a watcher has them.
type stopwatch struct {
	mu      sync.Mutex
	pending map[*instance]change
	done    []span
}

type change struct {
	status pb.Status
	at     time.Time
}

func (w *stopwatch) reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.done = nil
}

// start refuses an instance whose last change has not arrived: the two could hide each other.
func (w *stopwatch) start(i *instance, status pb.Status, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, busy := w.pending[i]
	if !busy {
		w.pending[i] = change{status, now}
	}
	return !busy
}

// saw takes the JSON of a service's passing instances. Decoding it would take the swarm a sixth of a core.
func (w *stopwatch) saw(service string, passing []byte, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, c := range w.pending {
		if i.service == service && bytes.Contains(passing, []byte(strconv.Quote(i.id))) == (c.status == pb.Status_PASSING) {
			w.done = append(w.done, span{c.at, now})
			delete(w.pending, i)
		}
	}
}

// read gives the times of the changes that did not and did overlap an election, and counts those that have not arrived.
func (w *stopwatch) read(elections []span) (calm, disturbed []time.Duration, pending int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.done {
		if slices.ContainsFunc(elections, s.overlaps) {
			disturbed = append(disturbed, s.length())
		} else {
			calm = append(calm, s.length())
		}
	}
	return calm, disturbed, len(w.pending)
}

// watch keeps a blocking query open on a real agent until ctx ends.
func (s *swarm) watch(ctx context.Context, service string) {
	client := &http.Client{Transport: &http.Transport{DisableCompression: true}}
	defer client.CloseIdleConnections()
	var body bytes.Buffer
	poll := func(index string) (next string, err error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.reader.URL()+"/v1/health/service/"+service+"?passing&index="+index, nil)
		if err != nil {
			return index, err
		}
		response, err := client.Do(request)
		if err != nil {
			return index, err
		}
		defer response.Body.Close()
		body.Reset()
		if _, err := body.ReadFrom(response.Body); err != nil || response.StatusCode != http.StatusOK {
			return index, errors.Join(errors.New(response.Status), err)
		}
		s.stopwatch.saw(service, body.Bytes(), time.Now())
		return response.Header.Get("X-Consul-Index"), nil
	}
	for index := "0"; ctx.Err() == nil; {
		var err error
		index, err = poll(index)
		if err != nil && wake.Wait(ctx, nil, 100*time.Millisecond) {
			s.logger.Debug("a watch failed", "service", service, "error", err)
		}
	}
}

// churn changes statuses at the set rate until ctx ends.
func (s *swarm) churn(ctx context.Context) error {
	watched := map[string]bool{}
	for n := range watchedServices {
		watched[serviceName(n)] = true
	}
	var timed, others []*instance
	for _, i := range s.instances {
		if watched[i.service] {
			timed = append(timed, i)
		} else {
			others = append(others, i)
		}
	}
	return pace(ctx, float64(s.changeRate), func(n int) error {
		if n%timedEvery != 0 && len(others) > 0 {
			i := others[rand.N(len(others))]
			return i.report(i.next())
		}
		if i := timed[rand.N(len(timed))]; s.stopwatch.start(i, i.next(), time.Now()) {
			return i.report(i.next())
		}
		return nil
	})
}

// pace calls do with 0, 1, 2 and so on, perSecond times a second, until ctx ends. It catches up if it falls behind.
func pace(ctx context.Context, perSecond float64, do func(n int) error) error {
	started := time.Now()
	for n := 0; wake.Wait(ctx, nil, 2*time.Millisecond); {
		for due := int(time.Since(started).Seconds() * perSecond); n < due; n++ {
			if err := do(n); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
	return nil
}
