//go:build linux

package main

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/localstate"
)

// These are as in localstate.
const (
	batchItems                     = 256
	minDigestEvery, maxDigestEvery = 10 * time.Second, 30 * time.Second
	pauseAfterError                = 100 * time.Millisecond
)

// lightState says to the servers what a realState would, at a tenth of the cost. A million real instances take 6 GiB
// and most of a core in one process, and then miss their own heartbeats. It knows no removal, refusal or local expiry.
type lightState struct {
	agent *agent
	node  *pb.Node
	key   []byte
	ttl   time.Duration
	woken wake.One

	mu       sync.Mutex
	items    []lightItem // by instance
	dirty    []int
	inFlight int
	heldNode uint64
	// nodeDue is set because every run sends a batch.
	nodeDue, compare, failed                    bool
	epoch, lastBatch, lastMade, disturbed, term uint64
}

type lightItem struct {
	status                        pb.Status
	dirty                         bool
	floor, heldService, heldCheck uint64
}

func newLightState(a *agent, ttl time.Duration) *lightState {
	s := &lightState{
		agent: a, node: &pb.Node{Id: uuid.NewString(), Name: a.name, Address: a.address.String()}, key: []byte(rand.Text()), ttl: ttl,
		woken: wake.NewOne(), items: make([]lightItem, len(a.instances)), nodeDue: true, compare: true, lastMade: mathrand.Uint64() >> 1,
	}
	inventory := map[catalog.ItemKey]catalog.Summary{catalog.NodeKey: catalog.SummarizeNode(s.node)}
	for _, i := range a.instances {
		s.items[i.number] = lightItem{status: i.status, floor: s.renew(i, i.status)}
		s.markLocked(i.number)
		inventory[catalog.ServiceKey(i.id)] = catalog.SummarizeService(serviceOf(i))
		inventory[catalog.CheckKey(i.check)] = catalog.Summary{ServiceID: i.id, Status: i.status}
	}
	a.client.Batched(s.lastMade)
	a.client.Report(inventory)
	a.client.Vouch(a.clock.Now() + probeInterval)
	return s
}

func serviceOf(i *instance) *pb.Service {
	return &pb.Service{Id: i.id, Name: i.service, Port: uint32(i.port()), Tags: tags, Meta: meta, PassingWeight: 1, WarningWeight: 1}
}

func (s *lightState) checkOf(i *instance) *pb.Check {
	item := s.items[i.number]
	check := &pb.Check{Id: i.check, Name: "Service '" + i.service + "' check", ServiceId: i.id, Status: item.status, Type: pb.CheckType_TTL, LeaseFloor: item.floor}
	if !i.beats() {
		check.Type, check.Interval = pb.CheckType_TCP, int64(probeInterval)
	}
	return check
}

// renew returns the lease's version, or 0 for a probe.
func (s *lightState) renew(i *instance, status pb.Status) uint64 {
	if !i.beats() {
		return 0
	}
	return s.agent.client.Renew(lease.Renewal{Check: i.check, Status: status, TTL: s.ttl, Deadline: s.agent.clock.Now() + s.ttl, LastHeartbeat: i.lastBeat})
}

func (s *lightState) markLocked(number int) {
	if item := &s.items[number]; !item.dirty {
		item.dirty, s.dirty = true, append(s.dirty, number)
	}
}

func (s *lightState) secret() []byte { return s.key }

func (s *lightState) report(i *instance, status pb.Status) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	version := s.renew(i, status)
	if item := &s.items[i.number]; item.status != status {
		item.status, item.floor = status, version
		s.agent.client.Report(map[catalog.ItemKey]catalog.Summary{catalog.CheckKey(i.check): {ServiceID: i.id, Status: status}})
		s.markLocked(i.number)
		s.woken.Wake()
	}
	return nil
}

func (s *lightState) unsynced() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.dirty) + s.inFlight
}

func (s *lightState) Recheck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compare = true
	s.woken.Wake()
}

// OnStatus asks for a digest after what would make a real agent do so.
func (s *lightState) OnStatus(old, status *pb.ClusterStatus) {
	if !status.Ready {
		return
	}
	s.mu.Lock()
	leads := status.Leader == status.Server.GetId()
	familiar := status.Registered && !leads && status.Epoch == s.epoch && status.Disturbed == s.disturbed && status.Term == s.term
	s.disturbed, s.term = status.Disturbed, status.Term
	s.mu.Unlock()
	sameEpoch := old.GetEpoch() == status.Epoch
	if !sameEpoch && !familiar || sameEpoch && (old.Disturbed != status.Disturbed || old.Registered && !status.Registered) {
		s.Recheck()
	}
}

func (s *lightState) Sync(ctx context.Context, cluster localstate.Cluster) {
	var nextDigest time.Time
	for ctx.Err() == nil {
		if sum, due := s.takeDigest(time.Now().After(nextDigest)); due {
			comparison := untilAnswered(ctx, func() (*pb.Comparison, error) { return cluster.Compare(ctx, sum) })
			s.compared(comparison)
			nextDigest = time.Now().Add(time.Duration(max(comparison.GetStretch(), 1)) * (minDigestEvery + mathrand.N(maxDigestEvery-minDigestEvery)))
		} else if batch, held := s.takeBatch(); batch != nil {
			s.applied(batch, held, untilAnswered(ctx, func() (*pb.BatchResult, error) { return cluster.Sync(ctx, batch) }))
		} else {
			wake.Wait(ctx, s.woken, time.Until(nextDigest))
		}
	}
}

// untilAnswered returns nil if ctx ends first.
func untilAnswered[T any](ctx context.Context, call func() (*T, error)) *T {
	for {
		answer, err := call()
		if err == nil || !wake.Wait(ctx, nil, pauseAfterError) {
			return answer
		}
	}
}

func (s *lightState) takeDigest(due bool) (sum uint64, _ bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !due && !s.compare {
		return 0, false
	}
	s.compare, sum = false, s.heldNode
	for _, item := range s.items {
		sum += item.heldService + item.heldCheck
	}
	return sum, true
}

func (s *lightState) compared(c *pb.Comparison) {
	if c == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch, s.lastBatch, s.failed = c.Epoch, c.LastBatch, c.Failed
	if c.Equal {
		return
	}
	held := make(map[string]uint64, len(c.Held)) // no two items have the same ID, and the node's is empty
	for _, h := range c.Held {
		held[h.Id] = h.Hash
	}
	s.heldNode, s.nodeDue = held[""], s.nodeDue || held[""] != s.heldNode
	for _, i := range s.agent.instances {
		if item := &s.items[i.number]; item.heldService != held[i.id] || item.heldCheck != held[i.check] {
			item.heldService, item.heldCheck = held[i.id], held[i.check]
			s.markLocked(i.number)
		}
	}
}

// hashes is what the catalog will hold of an instance.
type hashes struct {
	number         int
	service, check uint64
}

// takeBatch returns nil if there is nothing to send.
func (s *lightState) takeBatch() (_ *pb.Batch, held []hashes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := &pb.Batch{Epoch: s.epoch, Id: s.lastMade + 1, After: s.lastBatch}
	if s.nodeDue {
		batch.Items = append(batch.Items, &pb.Item{Edit: &pb.Edit{Edit: &pb.Edit_Node{Node: s.node}}})
	}
	taken := min(len(s.dirty), batchItems-len(batch.Items))
	for _, number := range s.dirty[:taken] {
		i, item := s.agent.instances[number], &s.items[number]
		check := s.checkOf(i)
		wanted := hashes{number, item.heldService, catalog.HashCheck(check)}
		entry := &pb.Item{Edit: &pb.Edit{Edit: &pb.Edit_Check{Check: check}}}
		if item.heldService == 0 {
			service := serviceOf(i)
			wanted.service = catalog.HashService(service)
			entry = &pb.Item{Edit: &pb.Edit{Edit: &pb.Edit_Service{Service: service}}, Checks: []*pb.Item{entry}}
		}
		item.dirty, held, batch.Items = false, append(held, wanted), append(batch.Items, entry)
	}
	s.dirty = slices.Clone(s.dirty[taken:])
	batch.Recover = s.failed && len(s.dirty) == 0
	if len(batch.Items) == 0 && !batch.Recover {
		return nil, nil
	}
	s.lastMade, s.inFlight = batch.Id, len(batch.Items)
	s.agent.client.Batched(batch.Id)
	return batch, held
}

func (s *lightState) applied(batch *pb.Batch, held []hashes, result *pb.BatchResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight = 0
	if result == nil || result.Mismatch || len(result.Refusals) > 0 {
		s.compare = true
		for _, h := range held {
			s.markLocked(h.number)
		}
		return
	}
	s.lastBatch, s.failed, s.nodeDue, s.heldNode = result.LastBatch, s.failed && !batch.Recover, false, catalog.HashNode(s.node)
	for _, h := range held {
		s.items[h.number].heldService, s.items[h.number].heldCheck = h.service, h.check
	}
}
