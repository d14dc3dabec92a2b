package rpcclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/clock"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pacing"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/internal/wake"
)

// linkedTo returns a Client that ranks the named servers in the order given. The first leads.
func linkedTo(names ...string) *Client {
	c := New(clock.New(), rpc.Dialer{}, lease.DefaultNodeTTL, slog.New(slog.DiscardHandler))
	for i, name := range names {
		l := &Link{client: c, Server: &pb.Peer{Id: name, Name: name}, order: uint64(i), wakeSender: wake.NewOne()}
		l.status, c.links[l] = &pb.ClusterStatus{Ready: true, Leader: names[0]}, struct{}{}
		l.outbox = c.issuer.Open(c.clock.Now(), 0, func() {})
	}
	return c
}

type behaviour func(ctx context.Context, progress func()) (string, error)

func answers(text string) behaviour {
	return func(context.Context, func()) (string, error) { return text, nil }
}

func fails(err error) behaviour {
	return func(context.Context, func()) (string, error) { return "", rpc.Decode(rpc.Encode(err)) }
}

func hangs(ctx context.Context, _ func()) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

func worksForASecond(_ context.Context, progress func()) (string, error) {
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		progress()
	}
	return "slow", nil
}

func TestHedging(t *testing.T) {
	for name, test := range map[string]struct {
		a, b, c behaviour
		want    string
	}{
		"a healthy leader is the only one asked":   {answers("a"), hangs, hangs, "a after 0s, asking a"},
		"each silent server costs 150 ms":          {hangs, hangs, answers("c"), "c after 300ms, asking a b c"},
		"a dead server costs nothing":              {fails(errors.New("reset")), answers("b"), hangs, "b after 0s, asking a b"},
		"a slow leader gets no duplicate":          {worksForASecond, answers("b"), hangs, "slow after 1s, asking a"},
		"a refusal is an answer":                   {fails(acl.ErrNotFound), answers("b"), hangs, "ACL not found after 0s, asking a"},
		"an isolated server gives way":             {answers("isolated"), answers("b"), answers("b"), "b after 0s"},
		"an isolated server is better than none":   {answers("isolated"), hangs, hangs, "isolated after 100ms"},
		"with no answer at all, the call says why": {fails(errkind.ErrNotLeader), hangs, hangs, "no server answered in time; the last error was from a: this server is not the leader after 7s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var asked []string
				started := time.Now()
				got, err := hedged[string]{
					secondBest: func(answer string) bool { return answer == "isolated" },
					call: func(ctx context.Context, l *Link, progress func()) (string, error) {
						mu.Lock()
						asked = append(asked, l.Server.Name)
						mu.Unlock()
						return map[string]behaviour{"a": test.a, "b": test.b, "c": test.c}[l.Server.Name](ctx, progress)
					},
				}.run(t.Context(), linkedTo("a", "b", "c"))
				if err != nil {
					got = err.Error()
				}
				if got = fmt.Sprintf("%s after %v", got, time.Since(started)); strings.Contains(test.want, "asking") {
					got += ", asking " + strings.Join(asked, " ")
				}
				if got != test.want {
					t.Errorf("got %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestCallRestsWhileThereIsNoLeaderAndGoesOnAtTheNewsOfOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := linkedTo("a", "b", "c")
		announce := func(leader string) {
			c.mu.Lock()
			defer c.mu.Unlock()
			for l := range c.links {
				l.status = &pb.ClusterStatus{Ready: true, Leader: leader}
			}
			c.changed.Wake()
		}
		announce("")
		const elected = 6 * time.Second
		time.AfterFunc(elected, func() { announce("b") })

		var calls atomic.Int64
		started := time.Now()
		_, err := hedged[string]{call: func(_ context.Context, l *Link, _ func()) (string, error) {
			if calls.Add(1); l.Status().Leader != l.Server.Id {
				return "", errkind.ErrNotLeader
			}
			return "done", nil
		}}.run(t.Context(), c)
		if err != nil || time.Since(started) != elected || calls.Load() > 20 {
			t.Errorf("got %v after %v and %d calls, want an answer after %v and at most 20", err, time.Since(started), calls.Load(), elected)
		}
	})
}

func TestLargeClusterHedgesLaterAndSparesServersThatAreCatchingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := linkedTo("a", "b", "c")
		links := c.Links()
		links[0].outbox.Relax(pacing.AllowanceFor(2000))
		links[1].status.Ready, links[2].missedTick = false, true
		started := time.Now()
		got, err := hedged[string]{canWait: true, call: func(ctx context.Context, l *Link, progress func()) (string, error) {
			return map[string]behaviour{"a": hangs, "b": answers("b"), "c": answers("c")}[l.Server.Name](ctx, progress)
		}}.run(t.Context(), c)
		if got != "c" || time.Since(started) != 4150*time.Millisecond {
			t.Errorf("got %q, %v after %v, want c after 4.15s", got, err, time.Since(started))
		}
	})
}

func TestServerThatWasSlowIsGivenLongerToAcknowledge(t *testing.T) {
	for roundTrip, want := range map[time.Duration]time.Duration{time.Millisecond: silenceLimit, time.Second: 4 * time.Second, time.Minute: maxSilence} {
		synctest.Test(t, func(t *testing.T) {
			c, dropped := linkedTo("a"), make(chan time.Time, 1)
			l := c.Links()[0]
			l.outbox, l.owedSince = c.issuer.Open(c.clock.Now(), 0, func() {}), c.clock.Now()
			l.watchdog = time.AfterFunc(time.Hour, func() { dropped <- time.Now() })
			time.Sleep(roundTrip)
			l.receive(&pb.LinkDown{})
			sent := time.Now()
			if l.next(); (<-dropped).Sub(sent) != want {
				t.Errorf("after a round trip of %v the link was dropped in %v, want %v", roundTrip, time.Since(sent), want)
			}
		})
	}
}
