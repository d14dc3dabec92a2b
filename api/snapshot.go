package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
)

// Every error of RestoreSnapshot is one of these two.
var (
	// ErrNotRestored means that the catalog is surely as it was.
	ErrNotRestored = errors.New("nothing was restored")
	// ErrMaybeRestored means that the catalog may have been replaced. It is safe to restore the same archive again.
	ErrMaybeRestored = errors.New("the restore may or may not have taken effect")
)

// SaveSnapshot returns an archive of the whole catalog, tokens' secrets included. With Query.Stale it needs no leader.
// It holds the archive in memory, which SaveSnapshotTo does not.
func (o Operator) SaveSnapshot(ctx context.Context, q Query) ([]byte, error) {
	_, archive, err := o.c.exchange(ctx, request{method: http.MethodGet, path: "snapshot", query: q})
	return archive, err
}

// SaveSnapshotTo is like SaveSnapshot, and writes the archive as it arrives. After an error, discard what was written.
func (o Operator) SaveSnapshotTo(ctx context.Context, to io.Writer, q Query) error {
	resp, err := o.c.open(ctx, request{method: http.MethodGet, path: "snapshot", query: q})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(to, resp.Body); err != nil {
		return fmt.Errorf("copy the snapshot from the agent at %s: %w", o.c.name, err)
	}
	return nil
}

// RestoreSnapshot replaces the catalog with an archive, which it sends as it reads it. A damaged one changes nothing.
// It returns when a majority of the servers has the new catalog, so give a large archive a context that lasts.
func (o Operator) RestoreSnapshot(ctx context.Context, archive io.Reader) error {
	body := &upload{from: archive}
	if archive == nil {
		body.from = http.NoBody
	}
	if closer, ok := archive.(io.Closer); ok {
		body.closer = closer
	}
	err := o.c.send(ctx, request{method: http.MethodPut, path: "snapshot", stream: body})
	if err == nil {
		return nil
	}
	refusal, answered := errors.AsType[*StatusError](err)
	for _, outcome := range []error{ErrNotRestored, ErrMaybeRestored} {
		if answered && strings.HasPrefix(refusal.Message, outcome.Error()) {
			return statedOutcome{err, outcome}
		}
	}
	// The servers act only on an archive that has ended. A 5xx may be from a proxy that gave up waiting for them.
	if !body.ended.Load() || answered && refusal.Code < http.StatusInternalServerError {
		return fmt.Errorf("%w: %w", ErrNotRestored, err)
	}
	return fmt.Errorf("%w: %w; it is safe to restore again", ErrMaybeRestored, err)
}

// statedOutcome is an agent's refusal whose text already says what came of the restore.
type statedOutcome struct{ refusal, outcome error }

func (e statedOutcome) Error() string   { return e.refusal.Error() }
func (e statedOutcome) Unwrap() []error { return []error{e.refusal, e.outcome} }

// upload notes when a body has been read to its end. Since it has no length, the agent sees the end only after that.
type upload struct {
	from   io.Reader
	closer io.Closer // nil unless from is one, which net/http would have closed
	ended  atomic.Bool
}

func (u *upload) Read(into []byte) (int, error) {
	n, err := u.from.Read(into)
	if errors.Is(err, io.EOF) {
		u.ended.Store(true)
	}
	return n, err
}

func (u *upload) Close() error {
	if u.closer == nil {
		return nil
	}
	return u.closer.Close()
}
