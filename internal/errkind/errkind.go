// Package errkind holds the kinds of error that callers act on, and that decide an HTTP status.
package errkind

import (
	"errors"
	"fmt"
)

var (
	// ErrInvalid marks a change that can never be made as it was asked for.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound marks a request for something that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrConflict marks a check ID that is in use elsewhere.
	ErrConflict = errors.New("conflict")

	// ErrUnavailable means that no server could answer in time. Nothing was changed.
	ErrUnavailable = errors.New("unavailable")
	// ErrUncertain means that a write was sent and not answered, so it may or may not have been made.
	ErrUncertain = errors.New("the write may or may not have been made")
	// ErrLevel refuses a feature that not every server has yet. Nothing was changed.
	ErrLevel = fmt.Errorf("%w until every server is upgraded", ErrUnavailable)
	// ErrIssuer refuses a login because the keys of its JWT's issuer cannot be had. Nothing was changed.
	ErrIssuer = fmt.Errorf("the auth method's keys are %w", ErrUnavailable)
	// ErrRateLimited is a server's refusal of a call for limits.request_limits. Nothing was changed.
	ErrRateLimited = errors.New("rate limit exceeded")

	// ErrNotLeader is a server's word that it proposed nothing, and that another try may work.
	ErrNotLeader = errors.New("this server is not the leader")
	// ErrNotCaughtUp is the word of a server whose catalog may still be as old as its last snapshot.
	ErrNotCaughtUp = errors.New("this server has not caught up since it started")
	// ErrOverloaded is like ErrNotLeader.
	ErrOverloaded = errors.New("the leader has too many writes waiting; try again in a second")
)

// Errorf returns an error of a kind that has only the given text. The kind of a cause in that text is dropped.
func Errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...).Error()}
}

// Invalidf is Errorf for ErrInvalid.
func Invalidf(format string, args ...any) error { return Errorf(ErrInvalid, format, args...) }

type kindError struct {
	kind error
	text string
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }
