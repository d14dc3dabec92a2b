package coalesce

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
)

// counted counts the writes to all of its connections.
type counted struct {
	net.Listener
	writes atomic.Int64
}

// countedConn does not see a writev, which the TCPConn makes by itself.
type countedConn struct {
	*net.TCPConn
	writes *atomic.Int64
}

func (l *counted) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return countedConn{accepted.(*net.TCPConn), &l.writes}, nil
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.TCPConn.Write(p)
}

func TestReplyArrivesWholeAndInOneWriteIfItFits(t *testing.T) {
	for _, secure := range []bool{false, true} {
		body := bytes.Repeat([]byte("0123456789"), maxHeld/2)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			size, _ := strconv.Atoi(r.URL.RawQuery)
			w.Header().Set("Content-Length", r.URL.RawQuery)
			if err := Around(w, r, func() { _, _ = w.Write(body[:size]) }); err != nil {
				t.Error(err)
			}
		}))
		socket := &counted{Listener: server.Listener}
		server.Listener, server.Config.ConnContext = Listen(socket), ConnContext
		if secure {
			server.StartTLS()
		} else {
			server.Start()
		}
		defer server.Close()

		for i, size := range []int{0, 10, maxHeld / 2, len(body), maxHeld / 2} {
			before := socket.writes.Load()
			response, err := server.Client().Get(server.URL + "?" + strconv.Itoa(size))
			if err != nil {
				t.Fatal(err)
			}
			got, err := io.ReadAll(response.Body)
			if response.Body.Close(); err != nil || !bytes.Equal(got, body[:size]) {
				t.Fatalf("TLS %v: got %d bytes and %v, want the %d that were sent", secure, len(got), err, size)
			}
			// The first exchange includes the handshake.
			if writes := socket.writes.Load() - before; i > 0 && size < maxHeld && writes > 1 {
				t.Errorf("TLS %v: %d bytes took %d writes, want one", secure, size, writes)
			}
		}
	}
}
