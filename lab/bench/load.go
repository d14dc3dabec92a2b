//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// target is where requests go.
type target struct {
	address netip.AddrPort
	tls     *tls.Config // nil for plain HTTP
	token   string
}

// request encodes one ahead of time. net/http's client would take more of the machine than the server that it measures.
func (t target) request(method, path, body string) []byte {
	token := ""
	if t.token != "" {
		token = "X-Consul-Token: " + t.token + "\r\n"
	}
	return fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n%s", method, path, token, len(body), body)
}

// connection has one request in flight at a time.
type connection struct {
	net.Conn
	reader *bufio.Reader
}

// open makes connections that close with ctx.
func (t target) open(ctx context.Context, count int) ([]connection, error) {
	connections := make([]connection, count)
	for i := range connections {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.address.String())
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		secured := conn
		if t.tls != nil {
			secured = tls.Client(conn, t.tls)
		}
		connections[i] = connection{secured, bufio.NewReaderSize(secured, 128<<10)}
	}
	return connections, nil
}

// exchange sends a request and copies the answer's body. Anything but a 200 is an error.
func (c connection) exchange(request []byte, body io.Writer) error {
	if _, err := c.Write(request); err != nil {
		return err
	}
	return c.receive(body)
}

func (c connection) receive(body io.Writer) error {
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, err := io.ReadAll(response.Body)
		return errors.Join(fmt.Errorf("answered %s: %s", response.Status, text), err)
	}
	_, err = io.Copy(body, response.Body)
	return err
}

// drive has clients send requests, round and round, while more holds for the number sent. It returns that number.
func (t target) drive(ctx context.Context, clients int, requests [][]byte, more func(sent int) bool) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	connections, err := t.open(ctx, clients)
	if err != nil {
		return 0, err
	}
	var next atomic.Int64
	var sending errgroup.Group
	for _, c := range connections {
		sending.Go(func() error {
			for n := int(next.Add(1) - 1); more(n); n = int(next.Add(1) - 1) {
				if err := c.exchange(requests[n%len(requests)], io.Discard); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = sending.Wait()
	return int(next.Load()) - clients, err
}

// play sends each request once.
func (t target) play(ctx context.Context, clients int, requests [][]byte) error {
	_, err := t.drive(ctx, clients, requests, func(sent int) bool { return sent < len(requests) })
	return err
}

// rate is how many of the requests 64 clients get answered in a second.
func (t target) rate(ctx context.Context, requests ...[]byte) (float64, error) {
	started := time.Now()
	sent, err := t.drive(ctx, 64, requests, func(int) bool { return time.Since(started) < 3*time.Second })
	return float64(sent) / time.Since(started).Seconds(), err
}
