package checks

import (
	"context"
	"sync"
)

const (
	// filesPerRun covers a name's two lookups, a dial of two addresses, or a script's pipe and process.
	filesPerRun = 2
	// maxKept is the most places that are kept for lanes. Beyond it, any run may take any place.
	maxKept = 1024
)

// lanes bounds the runs in flight. Checks are kept apart by how their last run went, so
// that those which hang can only hold up each other.
type lanes struct {
	quick, slow, untried, hung *lane
	common                     chan struct{}
}

func newLanes(openFiles int) *lanes {
	places := openFiles / filesPerRun
	kept := min(places, maxKept)
	fifth := max(kept/5, 1)
	return &lanes{
		quick: newLane(2 * fifth), slow: newLane(fifth), untried: newLane(fifth), hung: newLane(fifth),
		common: make(chan struct{}, places-kept),
	}
}

// lane is a number of places, given out in the order of asking.
type lane struct {
	places chan struct{}
	// wanted has the requests of those who wait. A run that is late takes one, and closes it to hand over its place.
	wanted chan chan struct{}

	mu      sync.Mutex
	targets map[string]*targetShare
}

// targetShare keeps the runs against one target to half of a lane.
type targetShare struct {
	places chan struct{}
	users  int // that hold a place or wait for one; guarded by lane.mu
}

func newLane(size int) *lane {
	return &lane{places: make(chan struct{}, size), wanted: make(chan chan struct{}), targets: map[string]*targetShare{}}
}

// place is one run's place in a lane.
type place struct {
	lane   *lane
	target string
	share  *targetShare
}

func (l *lane) join(target string) *place {
	l.mu.Lock()
	defer l.mu.Unlock()
	share := l.targets[target]
	if share == nil {
		share = &targetShare{places: make(chan struct{}, max(cap(l.places)/2, 1))}
		l.targets[target] = share
	}
	share.users++
	return &place{l, target, share}
}

func (p *place) part() {
	p.lane.mu.Lock()
	defer p.lane.mu.Unlock()
	p.share.users--
	if p.share.users == 0 {
		delete(p.lane.targets, p.target)
	}
}

// enter waits for a place, and returns nil if ctx ends first. A place that is free is taken even then.
func (l *lane) enter(ctx context.Context, target string) *place {
	p := l.join(target)
	if take(ctx, p.share.places, nil) {
		if take(ctx, l.places, l.wanted) {
			return p
		}
		<-p.share.places
	}
	p.part()
	return nil
}

// enterNow returns nil unless a place is free.
func (l *lane) enterNow(target string) *place {
	over, cancel := context.WithCancel(context.Background())
	cancel()
	return l.enter(over, target)
}

func take(ctx context.Context, places chan<- struct{}, wanted chan<- chan struct{}) bool {
	if takeNow(places) {
		return true
	}
	if ctx.Err() != nil {
		return false
	}
	handedOver := make(chan struct{})
	select {
	case places <- struct{}{}:
		return true
	case wanted <- handedOver:
		<-handedOver // as soon as the late run has closed its files
		return true
	case <-ctx.Done():
		return false
	}
}

func takeNow(places chan<- struct{}) bool {
	select {
	case places <- struct{}{}:
		return true
	default:
		return false
	}
}

// leave gives the place to the request of a waiter or, with nil, back to the lane.
func (p *place) leave(waiter chan struct{}) {
	if waiter != nil {
		close(waiter)
	} else {
		<-p.lane.places
	}
	<-p.share.places
	p.part()
}
