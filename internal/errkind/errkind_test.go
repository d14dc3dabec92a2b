package errkind

import (
	"errors"
	"testing"
)

// A cause such as ErrNotLeader would have its caller try again what can never work.
func TestErrorHasItsOwnKindAndOnlyTheTextOfItsCause(t *testing.T) {
	err := Invalidf("cannot admit: %w", ErrNotLeader)
	if !errors.Is(err, ErrInvalid) || errors.Is(err, ErrNotLeader) || err.Error() != "cannot admit: "+ErrNotLeader.Error() {
		t.Errorf("got %q, of kind %v", err, errors.Unwrap(err))
	}
}
