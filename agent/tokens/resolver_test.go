package tokens

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/pb"
)

const goodRecord, otherRecord = 1, 2

// servers know the one token "good", until it is deleted.
type servers struct {
	deleted, silent atomic.Bool
	asked           atomic.Int64
	life            time.Duration
}

func (s *servers) Connected() bool { return true }

func (s *servers) Resolve(ctx context.Context, token string) (*pb.ResolveReply, error) {
	s.asked.Add(1)
	if s.silent.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	time.Sleep(time.Millisecond)
	if token != "good" || s.deleted.Load() {
		return &pb.ResolveReply{}, nil
	}
	return &pb.ResolveReply{Rights: &pb.Rights{DefaultAllow: true}, ExpiresIn: int64(s.life), Records: []uint64{goodRecord}}, nil
}

func start(t *testing.T, options Options, s *servers) *Resolver {
	t.Helper()
	options.Enabled, options.TTL = true, 30*time.Second
	r := NewResolver(options, &Store{}, s, slog.New(slog.DiscardHandler))
	t.Cleanup(r.Close)
	return r
}

func expect(t *testing.T, r *Resolver, token, want string, after time.Duration) {
	t.Helper()
	began := time.Now()
	caller, err := r.Resolve(t.Context(), token)
	got := "denied"
	if errors.Is(err, acl.ErrNotFound) {
		got = "not found"
	} else if caller.Rights.Allows(acl.Service, "web", acl.Write) {
		got = "allowed"
	}
	if caller.Unresolved {
		got += " unresolved"
	}
	if got != want || time.Since(began) != after {
		t.Errorf("%q is %s after %v, want %s after %v", token, got, time.Since(began), want, after)
	}
}

func TestRulesAreSharedAndCachedUntilAnACLChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &servers{}
		r := start(t, Options{KeepCached: true}, s)
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { expect(t, r, "good", "allowed", time.Millisecond) })
		}
		callers.Wait()
		if s.asked.Load() != 1 {
			t.Errorf("asked %d times, want once", s.asked.Load())
		}
		for i := range 2 * maxUnknown {
			expect(t, r, strconv.Itoa(i), "not found", time.Millisecond)
		}
		if synctest.Wait(); r.unknown.Len() > maxUnknown {
			t.Errorf("%d bad tokens are remembered", r.unknown.Len())
		}
		expect(t, r, "good", "allowed", 0)
		time.Sleep(time.Minute)
		expect(t, r, "good", "allowed", 0) // and refreshed meanwhile

		s.deleted.Store(true)
		r.Invalidate()
		time.Sleep(time.Second)
		expect(t, r, "good", "not found", time.Millisecond)
	})
}

func TestDownPolicyDecidesAfterOneWait(t *testing.T) {
	for options, want := range map[Options][2]string{
		{KeepCached: true}: {"allowed", "denied unresolved"},
		{}:                 {"denied unresolved", "denied unresolved"},
		{DownAllow: true}:  {"allowed unresolved", "allowed unresolved"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &servers{}
			r := start(t, options, s)
			expect(t, r, "good", "allowed", time.Millisecond)
			s.silent.Store(true)
			r.Invalidate()
			expect(t, r, "good", want[0], patience)
			synctest.Wait()
			expect(t, r, "good", want[0], 0)
			expect(t, r, "unseen", want[1], patience)

			s.silent.Store(false)
			time.Sleep(patience + restAfterFailure)
			expect(t, r, "unseen", "not found", time.Millisecond)
		})
	}
}

func TestTokenExpiresWithNoServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &servers{life: 10 * time.Second}
		r := start(t, Options{KeepCached: true}, s)
		expect(t, r, "good", "allowed", time.Millisecond)
		s.silent.Store(true)
		time.Sleep(9 * time.Second)
		expect(t, r, "good", "allowed", 0)
		time.Sleep(time.Second)
		expect(t, r, "good", "not found", 0)
	})
}

// issuer knows "idle", and the one token that it made last.
type issuer struct{ latest atomic.Int64 }

func (*issuer) Connected() bool { return true }

func (i *issuer) Resolve(_ context.Context, token string) (*pb.ResolveReply, error) {
	if token != "idle" && token != strconv.FormatInt(i.latest.Load(), 10) {
		return &pb.ResolveReply{}, nil
	}
	return &pb.ResolveReply{Rights: &pb.Rights{DefaultAllow: true}}, nil
}

func TestRulesOfDeletedTokensDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		servers := &issuer{}
		r := NewResolver(Options{Enabled: true, KeepCached: true}, &Store{}, servers, slog.New(slog.DiscardHandler))
		defer r.Close()
		expect(t, r, "idle", "allowed", 0)
		for range 1000 {
			time.Sleep(10 * time.Second)
			r.Invalidate()
			expect(t, r, strconv.FormatInt(servers.latest.Add(1), 10), "allowed", 0)
		}
		if synctest.Wait(); r.known.Len() > 50 || !r.known.Contains("idle") {
			t.Errorf("the rules of %d tokens are kept, the idle one among them: %t", r.known.Len(), r.known.Contains("idle"))
		}
	})
}

func TestChangeCostsOnlyTheTokensThatItConcerns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &servers{}
		r := start(t, Options{KeepCached: true}, s)
		expect(t, r, "good", "allowed", time.Millisecond)
		expect(t, r, "bad", "not found", time.Millisecond)

		r.InvalidateRecords([]uint64{otherRecord})
		expect(t, r, "good", "allowed", 0)
		expect(t, r, "bad", "not found", time.Millisecond) // it may be the one that was made

		s.deleted.Store(true)
		r.InvalidateRecords([]uint64{otherRecord, goodRecord})
		expect(t, r, "good", "not found", time.Millisecond)
	})
}

func TestStreamOfChangesKeepsNoRequestWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Options{KeepCached: true}, &servers{})
		var changing sync.WaitGroup
		defer changing.Wait()
		changing.Go(func() {
			for range 100 {
				time.Sleep(300 * time.Microsecond)
				r.InvalidateRecords([]uint64{goodRecord})
			}
		})
		expect(t, r, "good", "allowed", time.Millisecond)
	})
}
