package rpc

import (
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster-registry/muster/acl"
)

func TestErrorsKeepTheirKindAndText(t *testing.T) {
	kinds := []error{acl.ErrDisabled, ErrLevel}
	for _, c := range crossing {
		kinds = append(kinds, c.kind)
	}
	for _, kind := range kinds {
		sent := fmt.Errorf("%w: details", kind)
		if got := decode(encode(sent)); !errors.Is(got, kind) || got.Error() != sent.Error() {
			t.Errorf("%q came back as %q, of kind %v", sent, got, errors.Unwrap(got))
		}
	}
}

func TestCallThatAServerLacksSaysNothingOfACLs(t *testing.T) {
	err := decode(status.Error(codes.Unimplemented, "unknown method"))
	if errors.Is(err, acl.ErrDisabled) || Final(err) {
		t.Errorf("it is of kind %v, and final: %t", errors.Unwrap(err), Final(err))
	}
}
