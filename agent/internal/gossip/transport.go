package gossip

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/muster-registry/muster/internal/connlimit"
	"github.com/muster-registry/muster/internal/rpc"
)

// transport dials from the bind address, and ends its connections when the Pool closes.
//
// It holds back what arrives until admit is called: serf.Create starts reading before it has set
// the fields that its handlers use, and the others still talk to a member that has just restarted.
type transport struct {
	*memberlist.NetTransport
	ctx      context.Context
	dialer   rpc.Dialer
	admitted <-chan struct{}
	admit    func()

	streams     chan net.Conn // those that the pool has room for
	stopPassing func()
	leaving     atomic.Bool // it then sends nothing more over TCP
}

func listen(ctx context.Context, at netip.AddrPort, pool *connlimit.Pool, logger *log.Logger) (*transport, error) {
	settings := &memberlist.NetTransportConfig{BindAddrs: []string{at.Addr().String()}, BindPort: int(at.Port()), Logger: logger}
	ports, err := memberlist.NewNetTransport(settings)
	// A port that was picked as free for TCP may be taken for UDP.
	for tries := 1; err != nil && at.Port() == 0 && tries < 10; tries++ {
		ports, err = memberlist.NewNetTransport(settings)
	}
	if err != nil {
		return nil, fmt.Errorf("listen for gossip (ports.serf_lan): %w", err)
	}
	admitted := make(chan struct{})
	t := &transport{
		NetTransport: ports, ctx: ctx, dialer: rpc.Dialer{From: at.Addr()},
		admitted: admitted, admit: sync.OnceFunc(func() { close(admitted) }), streams: make(chan net.Conn),
	}
	passing, cancel := context.WithCancel(context.Background())
	var task sync.WaitGroup
	task.Go(func() { t.passStreams(passing, pool) })
	t.stopPassing = func() {
		cancel()
		task.Wait()
	}
	return t, nil
}

// passStreams puts each connection in the pool, where silent ones make room for those of members.
func (t *transport) passStreams(ctx context.Context, pool *connlimit.Pool) {
	select {
	case <-t.admitted:
	case <-ctx.Done():
		return
	}
	for {
		var accepted net.Conn
		select {
		case accepted = <-t.NetTransport.StreamCh():
		case <-ctx.Done():
			return
		}
		conn, ok := pool.Add(accepted)
		if !ok {
			continue
		}
		select {
		case t.streams <- stream{connlimit.SlotOf(conn).KeepOnceAnswered(conn), &t.leaving}:
		case <-ctx.Done():
			conn.Close()
			return
		}
	}
}

func (t *transport) PacketCh() <-chan *memberlist.Packet {
	<-t.admitted
	return t.NetTransport.PacketCh()
}

func (t *transport) StreamCh() <-chan net.Conn { return t.streams }

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := t.dialer.DialTCP(t.ctx, to.Addr, timeout)
	if err != nil {
		return nil, err
	}
	return stream{rpc.CloseWith(t.ctx, conn), &t.leaving}, nil
}

// stream is a connection that falls silent when its node starts to leave.
type stream struct {
	net.Conn
	leaving *atomic.Bool
}

func (s stream) Write(data []byte) (int, error) {
	if s.leaving.Load() {
		return 0, errors.New("this node is leaving")
	}
	return s.Conn.Write(data)
}

// Shutdown discards what is held back, as the listeners end only once it has been taken from them.
func (t *transport) Shutdown() (err error) {
	defer t.admit() // memberlist's readers look for its end only after they have their channel
	t.stopPassing()
	closed := make(chan error)
	go func() { closed <- t.NetTransport.Shutdown() }()
	for {
		select {
		case <-t.NetTransport.PacketCh():
		case conn := <-t.NetTransport.StreamCh():
			err = errors.Join(err, conn.Close())
		case last := <-closed:
			return errors.Join(err, last)
		}
	}
}
