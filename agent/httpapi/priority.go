package httpapi

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/muster-registry/muster/internal/connlimit"
)

type slotKey struct{}

// ConnContext is for http.Server.ConnContext. It lets requests tell a connlimit.Pool what their connection is doing.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, slotKey{}, connlimit.SlotOf(conn))
}

// slotOf is nil for a request from within the process.
func slotOf(r *http.Request) *connlimit.Slot {
	slot, _ := r.Context().Value(slotKey{}).(*connlimit.Slot)
	return slot
}

// useOf puts first the writes to this agent's own services and checks, none of which waits for a server.
func useOf(r *http.Request) connlimit.Use {
	path := r.URL.Path
	own := strings.HasPrefix(path, "/v1/agent/check/") || strings.HasPrefix(path, "/v1/agent/service/") || path == "/v1/agent/maintenance"
	if own && r.Method == http.MethodPut {
		return connlimit.Urgent
	}
	return connlimit.Request
}

// withIdleBody makes a connection count as idle while its request's body is awaited. Headers alone must not hold a place.
func withIdleBody(r *http.Request, slot *connlimit.Slot) *http.Request {
	if slot == nil || r.ContentLength == 0 {
		return r
	}
	wrapped := *r // net/http looks at the type of the original's Body
	wrapped.Body = idleBody{r.Body, slot}
	return &wrapped
}

type idleBody struct {
	io.ReadCloser
	slot *connlimit.Slot
}

func (b idleBody) Read(into []byte) (int, error) {
	b.slot.Idle()
	n, err := b.ReadCloser.Read(into)
	// The request was let in before, so it is not refused half way.
	if closed := b.slot.Use(connlimit.Urgent); closed != nil {
		return n, closed
	}
	return n, err
}
