//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
	"github.com/muster-registry/muster/lab/internal/rig"
	"github.com/muster-registry/muster/server/raftstore"
)

// The bounds that the trials are held to.
const (
	changeBound = 100 * time.Millisecond
	expiryBound = 250 * time.Millisecond
	bootBound   = time.Minute
	resyncBound = 20 * time.Second
	memoryBound = 1228 // MiB, or 1.2 GiB
)

// churning runs a trial while statuses change.
func (s *swarm) churning(ctx context.Context, trial func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	var changes errgroup.Group
	changes.Go(func() error { return s.churn(ctx) })
	err := trial()
	cancel()
	return errors.Join(err, changes.Wait())
}

// killLeaders kills the leader in the middle of each period, and starts it again.
func (s *swarm) killLeaders(ctx context.Context) error {
	const restartAfter = 2 * time.Second // as the systemd unit does
	var elections []span
	runtime.GC()
	started, collected := time.Now(), collections()
	err := s.churning(ctx, func() error {
		for due := min(s.killEvery, s.duration) / 2; due < s.duration; due += s.killEvery {
			wake.Wait(ctx, nil, time.Until(started.Add(due)))
			leader, err := s.cluster.Leader(ctx)
			if err != nil {
				return err
			}
			killed := time.Now()
			if err := s.crash(ctx, leader); err != nil {
				return err
			}
			if _, err := s.cluster.Leader(ctx); err != nil {
				return err
			}
			elections = append(elections, span{killed, time.Now()})
			s.logger.Debug("a new leader", "after", time.Since(killed))
			wake.Wait(ctx, nil, time.Until(killed.Add(restartAfter)))
			if err := leader.Launch(); err != nil {
				return err
			}
		}
		wake.Wait(ctx, nil, time.Until(started.Add(s.duration)))
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	const patience = 20 * time.Second
	calm, disturbed, pending := s.stopwatch.read(elections)
	for ended := time.Now(); pending > 0 && time.Since(ended) < patience && wake.Wait(ctx, nil, 100*time.Millisecond); {
		calm, disturbed, pending = s.stopwatch.read(elections)
	}
	var lengths []time.Duration
	for _, election := range elections {
		lengths = append(lengths, election.length())
	}
	s.report.note("%d leaders killed in %v, until another leads", len(elections), s.duration).spread(lengths)
	s.report.note("%d changes outside elections reach a watcher", len(calm)).spread(calm).within("p99", percentile(calm, 99), changeBound)
	s.report.note("%d changes during elections reach a watcher", len(disturbed)).spread(disturbed)
	s.report.note("times that the swarm's own garbage collection held up its agents").is(fmt.Sprint(collections() - collected))
	s.noteFalseExpiries("so far")
	s.report.note("changes that had not reached their watcher %v after the last", patience).count(pending)
	return ctx.Err()
}

func collections() int64 {
	var stats debug.GCStats
	debug.ReadGCStats(&stats)
	return stats.NumGC
}

// restartServers kills all servers, lets changes pile up on the agents, and starts the servers again.
func (s *swarm) restartServers(ctx context.Context) error {
	const outage = 3 * time.Second
	runtime.GC()
	return s.churning(ctx, func() error {
		for _, server := range s.cluster.Servers() {
			if err := s.crash(ctx, server); err != nil {
				return err
			}
		}
		wake.Wait(ctx, nil, outage)
		started := time.Now()
		for _, server := range s.cluster.Servers() {
			if err := server.Launch(); err != nil {
				return err
			}
		}
		err := s.awaitSync(ctx, s.agents, started)
		took := time.Since(started)
		s.report.note("all servers restart after %v, until every agent is in sync", outage).took(took).within("it", took, resyncBound)
		if err := errors.Join(err, s.awaitLinks(ctx, s.agents)); err != nil {
			return err
		}
		s.report.note("and until each has a link to every server").took(time.Since(started))
		return nil
	})
}

// backUp saves the catalog while statuses change, and restores it once they have.
func (s *swarm) backUp(ctx context.Context) error {
	runtime.GC()
	var backup []byte
	s.stopwatch.reset()
	started := time.Now()
	err := s.churning(ctx, func() (err error) {
		backup, err = s.reader.Client.Operator().SaveSnapshot(ctx, api.Query{})
		return err
	})
	if err != nil {
		return err
	}
	s.report.note("a backup of %d MiB is saved", len(backup)>>20).took(time.Since(started))
	changes, _, _ := s.stopwatch.read(nil)
	s.report.note("%d changes meanwhile reach a watcher", len(changes)).spread(changes)

	for _, server := range s.cluster.Servers() {
		if err := s.measure(server); err != nil {
			return err
		}
	}
	s.notePeak("the most memory that a server has held so far")

	started = time.Now()
	if err := s.reader.Client.Operator().RestoreSnapshot(ctx, bytes.NewReader(backup)); err != nil {
		return err
	}
	s.report.note("it is restored").took(time.Since(started))
	if err := s.awaitSync(ctx, s.agents, time.Now()); err != nil {
		return err
	}
	s.report.note("and every agent is in sync again").took(time.Since(started))
	return nil
}

// awaitServers waits until each can answer by itself.
func (s *swarm) awaitServers(ctx context.Context) error {
	return rig.Await(ctx, "every server to answer", time.Minute, func(context.Context) error {
		if behind := s.ledger.silent(s.serverNames(), time.Now()); behind != "" {
			return fmt.Errorf("%s does not", behind)
		}
		return nil
	})
}

// killAgents ends a tenth of the agents at once. An instance's bound is node_ttl after its agent's last message, or
// the end of its TTL if that is sooner. The heartbeats stop early, so that about half of the TTLs are sooner.
func (s *swarm) killAgents(ctx context.Context) error {
	if err := errors.Join(s.awaitServers(ctx), s.noteFalseVerdicts(ctx)); err != nil {
		return err
	}
	dying := s.agents[:max(len(s.agents)/10, 1)]
	s.agents = s.agents[len(dying):]
	runtime.GC()

	ttlEnds := map[*instance]time.Time{}
	for _, a := range dying {
		a.stopSyncing() // from now on, all that it writes renews its node
		for _, i := range a.instances {
			if i.beats() {
				ttlEnds[i] = i.fallSilent().Add(s.ttl)
				s.ledger.expect(i.id, span{ttlEnds[i], ttlEnds[i]})
			}
		}
	}
	wake.Wait(ctx, nil, max(s.ttl-s.ttl/beatsPerTTL-s.nodeTTL/2, s.nodeTTL/3))
	// Each link has its own last message. What is promised is that a node outlasts half of its node_ttl.
	mayFail := time.Now().Add(s.nodeTTL / 2)
	kill(dying)
	for _, a := range dying {
		nodeEnd := span{mayFail, time.Unix(0, a.wire.wrote.Load()).Add(s.nodeTTL)}
		for _, i := range a.instances {
			end := nodeEnd
			if i.beats() {
				end = span{earlier(end.from, ttlEnds[i]), earlier(end.to, ttlEnds[i])}
			}
			s.ledger.expect(i.id, end)
		}
	}

	wake.Wait(ctx, nil, s.nodeTTL+expiryBound)
	var late []time.Duration
	err := rig.Await(ctx, "the expiries", 30*time.Second, func(context.Context) error {
		var missing int
		late, missing = s.ledger.lateness(s.serverNames())
		if missing > 0 {
			return fmt.Errorf("%d are missing", missing)
		}
		return nil
	})
	s.report.note("%d agents die: %d instances are critical on each server, after their bounds", len(dying), len(dying)*s.perAgent).
		spread(late).within("the last", percentile(late, 100), expiryBound)
	return err
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func kill(agents []*agent) {
	for _, a := range agents {
		a.wire.cut.Store(true)
		a.end()
	}
	for _, a := range agents {
		a.tasks.Wait()
	}
}

// audit stops the servers, and judges the whole run.
func (s *swarm) audit(context.Context) error {
	for _, server := range s.cluster.Servers() {
		if err := s.end(server); err != nil {
			return err
		}
	}
	s.noteFalseExpiries("in all")
	s.notePeak("the most that one ever held, with two catalogs during the restore")

	batches, err := loggedBatches(s.cluster.Servers()[0])
	total := len(batches)
	slices.Sort(batches)
	s.report.note("batches that are in Raft's log twice, of its last %d", total).count(total - len(slices.Compact(batches)))
	return err
}

func (s *swarm) notePeak(what string) {
	s.report.note("%s", what).is(fmt.Sprintf("%.0f MiB", s.peakMiB)).unless(s.peakMiB >= memoryBound, fmt.Sprintf("over %d MiB", memoryBound))
}

// noteFalseVerdicts reports what leaders have committed against agents so far, all of which were alive.
func (s *swarm) noteFalseVerdicts(ctx context.Context) error {
	for _, server := range s.cluster.Servers() {
		if err := s.countVerdicts(ctx, server); err != nil {
			return err
		}
	}
	s.report.note("expiries that a leader committed while every instance was beating").count(int(s.falseMarks))
	s.report.note("living nodes that a leader failed").count(int(s.falseFailures))
	return nil
}

func (s *swarm) noteFalseExpiries(when string) {
	falsely, answers := s.ledger.falseExpiries()
	s.report.note("false expiries %s, in %d answers from all servers", when, answers).count(len(falsely))
	if len(falsely) > 0 {
		s.logger.Error("a false expiry", "first", falsely[0], "last", falsely[len(falsely)-1])
	}
}

// loggedBatches lists the IDs of the batches in a stopped server's log. Agents draw them at random.
func loggedBatches(server *rig.Node) (batches []uint64, err error) {
	store, err := raftstore.Open(filepath.Join(server.DataDir, "raft"), hclog.NewNullLogger())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	first, firstErr := store.FirstIndex()
	last, lastErr := store.LastIndex()
	err = errors.Join(firstErr, lastErr)
	for index := first; index <= last && err == nil; index++ {
		var entry raft.Log
		var command pb.Command
		err = store.GetLog(index, &entry)
		if errors.Is(err, raft.ErrLogNotFound) { // a restore leaves a gap
			err = nil
			continue
		}
		if err == nil && entry.Type == raft.LogCommand {
			err = raftstore.Format.Open(nil, entry.Data, &command)
		}
		if batch := command.GetSync(); batch != nil {
			batches = append(batches, batch.Batch)
		}
	}
	return batches, err
}
