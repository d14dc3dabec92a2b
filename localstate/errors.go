package localstate

import (
	"errors"
	"fmt"
)

var (
	// ErrNotFound marks a request for a service or check that this agent does not have.
	ErrNotFound = errors.New("not found")
	// ErrConflict marks a check ID that is in use elsewhere.
	ErrConflict = errors.New("conflict")
)

// kindError has its own text, and is its kind.
type kindError struct {
	kind error
	text string
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }

func notFoundf(format string, args ...any) error {
	return kindError{ErrNotFound, fmt.Sprintf(format, args...)}
}

func conflictf(format string, args ...any) error {
	return kindError{ErrConflict, fmt.Sprintf(format, args...)}
}

func unknownService(id string) error {
	return notFoundf("Unknown service ID %q. Give the ID that it was registered with, not its name", id)
}

func owner(serviceID string) string {
	if serviceID == "" {
		return "the node"
	}
	return fmt.Sprintf("service %q", serviceID)
}
