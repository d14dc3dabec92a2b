package gossip

import (
	"io"
	"log"
	"log/slog"
	"net"
	"net/netip"
	"testing"

	"github.com/muster-registry/muster/internal/connlimit"
)

// A start that fails never admits anything. Were Shutdown to wait for a reader, the process would hang.
func TestShutdownWhileGossipIsHeldBack(t *testing.T) {
	t.Parallel()
	loopback := netip.MustParseAddr("127.0.0.1")
	ports, err := listen(t.Context(), netip.AddrPortFrom(loopback, 0), connlimit.NewPool(16, slog.New(slog.DiscardHandler)), log.New(io.Discard, "", 0))
	if err != nil {
		t.Fatal(err)
	}
	address := netip.AddrPortFrom(loopback, uint16(ports.GetAutoBindPort())).String()
	for _, network := range []string{"udp", "udp", "tcp", "tcp"} {
		conn, err := new(net.Dialer).DialContext(t.Context(), network, address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if _, err := conn.Write([]byte(label)); err != nil {
			t.Fatal(err)
		}
	}
	// Taking the first of each kind leaves the listeners offering the second.
	<-ports.NetTransport.PacketCh()
	defer (<-ports.NetTransport.StreamCh()).Close()

	if err := ports.Shutdown(); err != nil {
		t.Fatal(err)
	}
	select {
	case <-ports.PacketCh():
		t.Error("a packet was passed on after Shutdown")
	case <-ports.StreamCh():
		t.Error("a stream was passed on after Shutdown")
	default:
	}
}
