package httpapi

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/connlimit"
)

// maxBlocked bounds the blocking queries in flight.
const maxBlocked = 20_000

var errACLsTurnedOn = statusf(http.StatusServiceUnavailable, "ACLs were turned on while this request waited; send it again, with its token")

// Handler serves the whole API. Each request sees one configuration from start to end.
type Handler struct {
	current atomic.Pointer[server]
	sending sending

	mu      sync.Mutex
	blocked map[*call]context.CancelCauseFunc // the blocking queries and streams in flight
}

// New returns a Handler that goes by options.Config until Reload.
func New(options Options) *Handler {
	h := &Handler{sending: sending{readers: map[*byte]int{}}, blocked: map[*call]context.CancelCauseFunc{}}
	h.current.Store(newServer(options, h))
	return h
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.current.Load().ServeHTTP(w, r) }

// Reload puts a configuration into effect, and ends the blocking queries and streams that it rules out.
// Calls must not overlap.
func (h *Handler) Reload(cfg *config.Config) {
	options := h.current.Load().Options
	options.Config = cfg
	next := newServer(options, h)

	h.mu.Lock()
	defer h.mu.Unlock()
	h.current.Store(next)
	for c, end := range h.blocked {
		if err := next.readmit(c); err != nil {
			end(err)
		}
	}
}

// readmit says whether a request that began under an earlier configuration may go on waiting.
func (s *server) readmit(c *call) error {
	switch {
	case c.server == s:
		return nil
	case s.Config.ACL.Enabled && !c.Config.ACL.Enabled:
		// It waits with no token, so it would see its services vanish.
		return errACLsTurnedOn
	default:
		return s.gate.admit(c.r)
	}
}

// block takes a place among the blocking queries, until unblock. A reload may then end c.ctx.
func (c *call) block() error {
	if err := slotOf(c.r).Use(connlimit.Wait); err != nil {
		return err
	}
	h := c.handler
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.blocked) >= maxBlocked {
		return statusf(http.StatusTooManyRequests, "this agent has %d blocking queries in flight, which is its limit", maxBlocked)
	}
	if err := h.current.Load().readmit(c); err != nil {
		return err
	}
	c.ctx, h.blocked[c] = context.WithCancelCause(c.ctx)
	return nil
}

func (c *call) unblock() {
	h := c.handler
	h.mu.Lock()
	defer h.mu.Unlock()
	h.blocked[c](nil)
	delete(h.blocked, c)
}

// ruledOut returns the refusal with which a reload ended the request's wait, if one did.
func (c *call) ruledOut() error {
	if c.r.Context().Err() == nil {
		return context.Cause(c.ctx)
	}
	return nil // the client has left, which is no refusal
}
