package checks

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/muster-registry/muster/internal/pb"
)

// maxDatagram is the size of the largest UDP reply. Windows calls a smaller buffer an error.
const maxDatagram = 1 << 16

func probeTCP(ctx context.Context, def *pb.CheckDefinition, tlsConfig *tls.Config) outcome {
	subject, dial := "TCP connect "+def.GetTarget(), new(net.Dialer).DialContext
	if def.GetUseTls() {
		subject, dial = "TCP+TLS connect "+def.GetTarget(), (&tls.Dialer{Config: tlsConfig}).DialContext
	}
	conn, err := dial(ctx, "tcp", def.GetTarget())
	if err != nil {
		return failed(ctx, subject, err)
	}
	conn.Close()
	return passed("%s: Success", subject)
}

// probeUDP sends one datagram. Many UDP services never answer, so as in Consul
// silence passes, and only an error such as "port unreachable" fails.
func probeUDP(ctx context.Context, def *pb.CheckDefinition) outcome {
	subject := "UDP send " + def.GetTarget()
	conn, err := new(net.Dialer).DialContext(ctx, "udp", def.GetTarget())
	if err != nil {
		return failed(ctx, subject, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if _, err := conn.Write([]byte(userAgent)); err != nil {
		return failed(ctx, subject, err)
	}
	_, err = conn.Read(make([]byte, maxDatagram))
	switch {
	case err == nil:
		return passed("%s: answered", subject)
	case ctx.Err() != nil:
		return passed("%s: no answer and no refusal within %v", subject, Timeout(def))
	default:
		return failed(ctx, subject, err)
	}
}
