//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"github.com/muster-registry/muster/lab/faults/internal/history"
)

// targets answers the agents' HTTP probes, and records each. It is safe for concurrent use.
type targets struct {
	listener net.Listener
	record   *recorder

	mu   sync.Mutex
	byID map[string]target
}

type target struct {
	instance *history.Instance
	up       bool
}

func newTargets(address netip.Addr, record *recorder) (*targets, error) {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(address, 0).String())
	if err != nil {
		return nil, fmt.Errorf("listen for probes: %w", err)
	}
	return &targets{listener: listener, record: record, byID: map[string]target{}}, nil
}

func (t *targets) url(i *history.Instance) string {
	return fmt.Sprintf("http://%s/%s", t.listener.Addr(), i.ID)
}

func (t *targets) set(i *history.Instance, up bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[i.ID] = target{i, up}
}

func (t *targets) remove(i *history.Instance) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, i.ID)
}

func (t *targets) find(id string) (found target, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found, known = t.byID[id]
	return found, known
}

// serve runs until ctx ends or the listener breaks, and closes the listener and every connection.
func (t *targets) serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	var closeErr error
	tasks.Go(func() {
		<-ctx.Done()
		closeErr = t.listener.Close()
	})
	for {
		conn, err := t.listener.Accept()
		if err != nil {
			stop()
			tasks.Wait()
			return errors.Join(fmt.Errorf("accept a probe: %w", err), closeErr)
		}
		tasks.Go(func() {
			defer conn.Close()
			release := context.AfterFunc(ctx, func() { conn.Close() })
			defer release()
			t.answer(conn) //nolint:errcheck // a connection breaks when its agent is killed or gives up, which the checks allow for
		})
	}
}

// answer leaves it to the agent to hang up, which proves that it has the result. An http.Server would hang up first.
func (t *targets) answer(conn net.Conn) error {
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return err
	}
	found, known := t.find(strings.TrimPrefix(request.URL.Path, "/"))
	if known {
		end := t.record.probe(found.instance, found.up)
		defer end()
	}
	response := http.Response{StatusCode: http.StatusServiceUnavailable, ProtoMajor: 1, ProtoMinor: 1}
	if found.up {
		response.StatusCode = http.StatusOK
	}
	if err := response.Write(conn); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}
