//go:build linux

package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestLoadCountsWhatWasAnsweredAndFailsOnARefusal(t *testing.T) {
	var served atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if served.Add(1); r.URL.Path == "/refused" {
			http.Error(w, "not today", http.StatusForbidden)
		}
	}))
	defer server.Close()
	to := target{address: server.Listener.Addr().(*net.TCPAddr).AddrPort()}

	sent, err := to.drive(t.Context(), 8, [][]byte{to.request(http.MethodPut, "/", "body")}, func(sent int) bool { return sent < 100 })
	if sent != 100 || served.Load() != 100 || err != nil {
		t.Errorf("counted %d of the %d served, with error %v; want 100", sent, served.Load(), err)
	}
	if err := to.play(t.Context(), 8, [][]byte{to.request(http.MethodGet, "/refused", "")}); !strings.Contains(fmt.Sprint(err), "403 Forbidden: not today") {
		t.Errorf("a refusal gave the error %v", err)
	}
}
