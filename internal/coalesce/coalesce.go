// Package coalesce sends a reply with one system call. net/http makes two for a large one, and TLS another for
// every 16 KiB; each wakes the reader, and together they cost more than the encryption.
package coalesce

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
)

const (
	// maxHeld bounds what one connection holds back.
	maxHeld = 256 << 10
	// A write above maxCopied is no TLS record, but the rest of a body. It leaves at once, behind what is held.
	maxCopied = 32 << 10
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Listen wraps a listener, below any TLS. Its http.Server needs ConnContext.
func Listen(inner net.Listener) net.Listener { return listener{inner} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: accepted}, nil
}

type conn struct {
	net.Conn
	mu   sync.Mutex    // TLS may write an alert from the goroutine that reads
	held *bytes.Buffer // nil while writes go straight through
}

func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.held == nil:
		return c.Conn.Write(p)
	case len(p) <= maxCopied && c.held.Len()+len(p) <= maxHeld:
		return c.held.Write(p)
	}
	held := c.held.Next(c.held.Len())
	written, err := (&net.Buffers{held, p}).WriteTo(c.Conn)
	c.held.Reset()
	return max(int(written)-len(held), 0), err
}

// NetConn returns the wrapped connection.
func (c *conn) NetConn() net.Conn { return c.Conn }

// CloseWrite lets net/http end a connection without losing its last reply.
func (c *conn) CloseWrite() error {
	if inner, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return inner.CloseWrite()
	}
	return nil
}

func (c *conn) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = buffers.Get().(*bytes.Buffer)
}

func (c *conn) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.held.WriteTo(c.Conn)
	c.held.Reset()
	buffers.Put(c.held)
	c.held = nil
	return err
}

type key struct{}

// ConnContext is for http.Server.ConnContext.
func ConnContext(ctx context.Context, accepted net.Conn) context.Context {
	if secure, ok := accepted.(*tls.Conn); ok {
		accepted = secure.NetConn()
	}
	return context.WithValue(ctx, key{}, accepted)
}

// Around holds back what write sends until it has returned. The reply must have a Content-Length.
func Around(w http.ResponseWriter, r *http.Request, write func()) error {
	c, ok := r.Context().Value(key{}).(*conn)
	if !ok || r.ProtoMajor != 1 { // HTTP/2 shares its connections
		write()
		return nil
	}
	c.hold()
	write()
	return errors.Join(http.NewResponseController(w).Flush(), c.release())
}
