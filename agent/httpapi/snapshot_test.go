package httpapi

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

const transferTimeout = 30 * time.Second

// onePipe is a listener with one connection, which works in fake time.
type onePipe chan net.Conn

func (p onePipe) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p onePipe) Close() error { close(p); return nil }
func (onePipe) Addr() net.Addr { return &net.TCPAddr{} }

// connectTo serves a handler with a read timeout, and returns the client's end once it has sent head.
func connectTo(t *testing.T, head string, handler http.HandlerFunc) net.Conn {
	client, served := net.Pipe()
	listener := make(onePipe, 1)
	listener <- served
	server, stopped := &http.Server{Handler: handler, ReadTimeout: transferTimeout}, make(chan error)
	go func() { stopped <- server.Serve(listener) }()
	t.Cleanup(func() {
		if err := errors.Join(client.Close(), server.Close()); err != nil || !errors.Is(<-stopped, http.ErrServerClosed) {
			t.Errorf("the server did not stop cleanly: %v", err)
		}
		time.Sleep(time.Second) // net/http lingers over a connection whose body it gave up on
	})
	if _, err := io.WriteString(client, head+"\r\nHost: agent\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	return client
}

func TestUploadIsCutOnlyWhenItStalls(t *testing.T) {
	const pause, outcomeTakes = transferTimeout - time.Second, time.Hour
	for name, test := range map[string]struct {
		sent, read int64
		status     int
		after      time.Duration
	}{
		"slow":                 {10, 11, http.StatusOK, 10*pause + outcomeTakes},
		"stalled":              {5, 11, http.StatusRequestTimeout, 5*pause + transferTimeout},
		"refused, and stalled": {5, 5, http.StatusOK, 5*pause + outcomeTakes + transferTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			started := time.Now()
			client := connectTo(t, "PUT / HTTP/1.1\r\nContent-Length: 10", func(w http.ResponseWriter, r *http.Request) {
				body := newUpload(w, r, transferTimeout)
				_, err := io.Copy(io.Discard, io.LimitReader(body, test.read))
				if err == nil {
					time.Sleep(outcomeTakes)
					err = r.Context().Err()
				}
				if err := errors.Join(err, body.finish()); err != nil {
					writeError(w, err)
				}
			})
			for range test.sent {
				time.Sleep(pause)
				if _, err := client.Write([]byte{0}); err != nil {
					t.Fatalf("%s: %v", name, err)
				}
			}
			answer, err := http.ReadResponse(bufio.NewReader(client), nil)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			defer answer.Body.Close()
			if answer.StatusCode != test.status || time.Since(started) != test.after {
				t.Errorf("%s: %s after %v, want %d after %v", name, answer.Status, time.Since(started), test.status, test.after)
			}
		})
	}
}

func TestDownloadIsCutOnlyWhenItStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cut, part := make(chan error, 1), make([]byte, 32<<10)
		client := connectTo(t, "GET / HTTP/1.1", func(w http.ResponseWriter, _ *http.Request) {
			var err error
			for to := newDownload(w, transferTimeout); err == nil; {
				_, err = to.Write(part)
			}
			cut <- err
		})
		for range 10 {
			time.Sleep(transferTimeout / 3)
			if _, err := io.CopyN(io.Discard, client, int64(len(part))); err != nil {
				t.Fatal(err)
			}
		}
		stalled := time.Now()
		if err := <-cut; !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(stalled) > transferTimeout {
			t.Errorf("got %v after %v", err, time.Since(stalled))
		}
	})
}
