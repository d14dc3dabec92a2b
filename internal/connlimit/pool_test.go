package connlimit

import (
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type fakeConn struct {
	net.Conn
	from   byte
	closed bool
	told   error
	slot   *Slot // nil if it was refused
}

func (c *fakeConn) RemoteAddr() net.Addr           { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, c.from)} }
func (c *fakeConn) LocalAddr() net.Addr            { return &net.TCPAddr{} }
func (c *fakeConn) Read(into []byte) (int, error)  { return len(into), nil }
func (c *fakeConn) Write(data []byte) (int, error) { return len(data), nil }

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

type rig struct {
	*Pool
	options Options
}

func newRig(size, perClient int) *rig {
	tell := func(conn net.Conn, cause error) { conn.(*fakeConn).told = cause }
	return &rig{NewPool(size, slog.New(slog.DiscardHandler)), Options{PerClient: perClient, PerClientKey: "the_key", Tell: tell}}
}

func (r *rig) connect(from byte) *fakeConn {
	c := &fakeConn{from: from}
	conn, _ := r.add(c, &r.options)
	c.slot = SlotOf(conn)
	return c
}

// fill opens connections for a use until one is refused, and closes that one.
func (r *rig) fill(from byte, use Use) (taken []*fakeConn, refusal error) {
	for {
		c := r.connect(from)
		if c.slot == nil {
			return taken, c.told
		}
		if err := c.slot.Use(use); err != nil {
			return taken, errors.Join(err, c.slot.closeConn())
		}
		taken = append(taken, c)
	}
}

func TestTheLongestIdleMakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(16, 0)
		var conns []*fakeConn
		for range 16 {
			conns = append(conns, r.connect(1))
		}
		if _, err := conns[0].slot.KeepOnceAnswered(conns[0]).Write(nil); err != nil {
			t.Fatal(err)
		}
		if err := conns[1].slot.Use(Request); err != nil {
			t.Fatal(err)
		}
		conns[1].slot.Idle()
		if _, err := conns[2].slot.KeepOnceAnswered(conns[2]).Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}

		start := time.Now()
		if r.connect(1).slot == nil || time.Since(start) != minIdle {
			t.Fatalf("a new connection must get in once another has had %v to speak; it took %v", minIdle, time.Since(start))
		}
		for i, c := range conns {
			if c.closed != (i == 3) {
				t.Errorf("connection %d: closed is %v", i, c.closed)
			}
		}
		if err := conns[3].slot.Use(Urgent); !errors.Is(err, net.ErrClosed) || !errors.Is(conns[3].told, ErrFull) {
			t.Errorf("the closed connection was told %v, and its use gave %v", conns[3].told, err)
		}
	})
}

func TestEachUseLeavesRoomForTheMoreUrgent(t *testing.T) {
	for cause, r := range map[string]*rig{"open files": newRig(20, 0), "the_key": newRig(1000, 16)} {
		synctest.Test(t, func(t *testing.T) {
			var all []*fakeConn
			for _, use := range []Use{Wait, Request, Urgent} {
				taken, refusal := r.fill(1, use)
				if len(taken) < 2 || !errors.Is(refusal, ErrFull) || !strings.Contains(refusal.Error(), cause) {
					t.Errorf("use %d: %d got in, and then: %v", use, len(taken), refusal)
				}
				all = append(all, taken...)
			}
			if all[0].slot.Crowded() || !all[len(all)-1].slot.Crowded() {
				t.Error("only the last should have found the pool crowded")
			}
			if len(all) != 20 {
				t.Errorf("%d are open, want 20", len(all))
			}
			for _, c := range all {
				if c.closed {
					t.Error("a connection in use was closed")
				}
				c.slot.release()
			}
			if r.all.open != 0 || r.all.lasting != 0 || r.waiting.length != 0 || len(r.clients) != 0 {
				t.Errorf("closed connections still count: %+v, %v", r.all, r.clients)
			}
		})
	}
}

func TestLinksTakeThePlacesOfReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(20, 0)
		readers, _ := r.fill(1, Wait)
		links, refusal := r.fill(2, Link)
		if len(links) != len(readers) || !readers[len(readers)-1].closed || !errors.Is(refusal, ErrFull) {
			t.Errorf("%d links followed %d readers, and then: %v", len(links), len(readers), refusal)
		}
		if raft, _ := r.fill(3, Urgent); len(raft) == 0 {
			t.Error("links left no room for Raft")
		}
	})
}

func TestAClientAtItsLimitClosesOnlyItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(1000, 16)
		other, first := r.connect(2), r.connect(1)
		for range 100 {
			r.connect(1)
		}
		if other.closed || !first.closed || r.all.open != 21 {
			t.Errorf("closed: another client's %v, its own %v; %d are open", other.closed, first.closed, r.all.open)
		}
	})
}
