package listener

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
)

func explainAs(ctx context.Context, l *RateLimiter, relayed bool) error {
	return l.admit(ctx, pb.Registry_Explain_FullMethodName, &pb.Query{Relayed: relayed})
}

func TestCallsAreHeldToTheirRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewRateLimiter(rpc.RateLimits{Read: 10, Write: -1, Enforce: true}, slog.New(slog.DiscardHandler))
		admitted := func() (n int) {
			for range 100 {
				if explainAs(t.Context(), l, false) == nil {
					n++
				}
			}
			return n
		}
		for _, step := range []struct {
			pause time.Duration
			want  int
		}{{0, 10}, {500 * time.Millisecond, 5}, {time.Hour, 10}} {
			time.Sleep(step.pause)
			if got := admitted(); got != step.want {
				t.Errorf("after %v, %d got in, want %d", step.pause, got, step.want)
			}
		}
		l.Set(rpc.RateLimits{Read: 10, Write: -1})
		if got := admitted(); got != 100 {
			t.Errorf("%d got in with no enforcement", got)
		}
		if read, write := l.Excess(); read != (rpc.Excess{Refused: 275, Allowed: 90}) || write != (rpc.Excess{}) {
			t.Errorf("counted %+v and %+v", read, write)
		}
	})
}

func TestOnlyAServerCanPassACallOffAsRelayed(t *testing.T) {
	l := NewRateLimiter(rpc.RateLimits{Enforce: true}, slog.New(slog.DiscardHandler))
	fromAgent := peer.NewContext(t.Context(), &peer.Peer{Addr: origin{Addr: &net.TCPAddr{}}})
	if explainAs(fromAgent, l, true) == nil {
		t.Error("an agent's call was not counted")
	}
}
