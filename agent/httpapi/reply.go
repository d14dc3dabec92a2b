package httpapi

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/views"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/coalesce"
	"github.com/muster-registry/muster/internal/connlimit"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/localstate"
)

// The names are in Go's canonical form, which setting them then need not compute.
const (
	headerIndex       = "X-Consul-Index"
	headerKnownLeader = "X-Consul-Knownleader"
	headerLastContact = "X-Consul-Lastcontact"
	headerConsistency = "X-Consul-Effective-Consistency"
	headerContentHash = "X-Consul-Contenthash"
	headerFiltered    = "X-Consul-Results-Filtered-By-Acls"
	headerReason      = "X-Consul-Reason"

	typeJSON = "application/json"
	typeText = "text/plain; charset=utf-8"

	// A body that fits in one packet gains nothing from gzip.
	minGzipBytes = 1400
)

// statusError is an error that only HTTP has a kind for.
type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string { return e.text }

func statusf(status int, format string, args ...any) error {
	return statusError{status, fmt.Sprintf(format, args...)}
}

var statuses = []struct {
	kind   error
	status int
}{
	{acl.ErrNotFound, http.StatusForbidden},
	{acl.ErrPermissionDenied, http.StatusForbidden},
	{catalog.ErrBootstrapped, http.StatusForbidden},
	{acl.ErrDisabled, http.StatusUnauthorized},
	{errkind.ErrInvalid, http.StatusBadRequest},
	{errkind.ErrNotFound, http.StatusNotFound},
	{errkind.ErrConflict, http.StatusConflict},
	{catalog.ErrOutOfTurn, http.StatusConflict},
	{connlimit.ErrFull, http.StatusTooManyRequests},
	{errkind.ErrRateLimited, http.StatusTooManyRequests},
	{views.ErrTooMany, http.StatusTooManyRequests},
	{errkind.ErrUnavailable, http.StatusServiceUnavailable},
	{localstate.ErrClosed, http.StatusServiceUnavailable},
	{context.Canceled, http.StatusServiceUnavailable},
}

func statusOf(err error) int {
	if own, ok := errors.AsType[statusError](err); ok {
		return own.status
	}
	for _, s := range statuses {
		if errors.Is(err, s.kind) {
			return s.status
		}
	}
	return http.StatusInternalServerError
}

// writeError answers with one line of text, and returns the status that it gave.
func writeError(w http.ResponseWriter, err error) int {
	if errors.Is(err, catalog.ErrBootstrapped) {
		err = fmt.Errorf("%w: %w", acl.ErrPermissionDenied, err)
	}
	status := statusOf(err)
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	if errors.Is(err, connlimit.ErrFull) {
		w.Header().Set("Connection", "close") // a reader that tries again at once must not keep the place
	}
	write(w, status, typeText, []byte(oneLine(err.Error())))
	return status
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // it fails only when the client has gone, and then there is nobody to tell
}

// reply answers 200 with a value as JSON.
func (c *call) reply(value any) error { return c.replyWith(http.StatusOK, value) }

func (c *call) replyWith(status int, value any) error {
	return c.replyEncoded(status, func(_ string, encode encoder) ([]byte, error) { return encode() },
		func() ([]byte, error) { return json.Marshal(value) })
}

type encoder = func() ([]byte, error)

// replyEncoded answers with the JSON that encode makes, indented and compressed as the request asks.
// Each form of the body goes through keep, which may have it already.
func (c *call) replyEncoded(status int, keep func(form string, encode encoder) ([]byte, error), encode encoder) error {
	form := "plain"
	if c.query.Has("pretty") {
		form, encode = "pretty", indented(encode)
	}
	body, err := keep(form, encode)
	if err != nil {
		return err
	}
	if plain := body; len(plain) >= minGzipBytes && acceptsGzip(c.r.Header) {
		if body, err = keep(form+"+gzip", func() ([]byte, error) { return compress(plain) }); err != nil {
			return err
		}
		c.w.Header().Set("Content-Encoding", "gzip")
	}
	c.w.Header().Add("Vary", "Accept-Encoding")
	_ = coalesce.Around(c.w, c.r, func() { write(c.w, status, typeJSON, body) }) // it fails as write does
	return nil
}

func indented(encode encoder) encoder {
	return func() ([]byte, error) {
		body, err := encode()
		if err != nil {
			return nil, err
		}
		var out bytes.Buffer
		err = json.Indent(&out, body, "", "    ")
		return append(out.Bytes(), '\n'), err
	}
}

func acceptsGzip(header http.Header) bool {
	for coding := range strings.SplitSeq(header.Get("Accept-Encoding"), ",") {
		name, weight, _ := strings.Cut(coding, ";")
		if strings.EqualFold(strings.TrimSpace(name), "gzip") {
			return weight == "" || strings.Trim(weight, " qQ=0.") != "" // a weight of zero refuses it
		}
	}
	return false
}

// A gzip.Writer is about a megabyte, so they are reused.
var compressors sync.Pool

func compress(body []byte) (compressed []byte, err error) {
	var out bytes.Buffer
	w, reused := compressors.Get().(*gzip.Writer)
	if reused {
		w.Reset(&out)
	} else if w, err = gzip.NewWriterLevel(&out, gzip.BestSpeed); err != nil {
		return nil, err
	}
	defer compressors.Put(w)
	_, err = w.Write(body)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}
