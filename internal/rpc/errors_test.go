package rpc

import (
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/errkind"
)

func TestErrorsKeepTheirKindAndText(t *testing.T) {
	for _, c := range crossing {
		kind := c.kind
		sent := fmt.Errorf("%w: details", kind)
		if got := Decode(Encode(sent)); !errors.Is(got, kind) || got.Error() != sent.Error() {
			t.Errorf("%q came back as %q, of kind %v", sent, got, errors.Unwrap(got))
		}
	}
}

func TestCallThatAServerLacksSaysNothingOfACLs(t *testing.T) {
	err := Decode(status.Error(codes.Unimplemented, "unknown method"))
	if errors.Is(err, acl.ErrDisabled) || Final(err) {
		t.Errorf("it is of kind %v, and final: %t", errors.Unwrap(err), Final(err))
	}
}

func TestRateLimitIsFinalButSafeToRepeatForAnAgentThatKnowsNoReasons(t *testing.T) {
	refusal := Encode(errkind.ErrRateLimited)
	if err := Decode(refusal); !Final(err) {
		t.Errorf("got %v", err)
	}
	if err := Decode(status.Error(status.Code(refusal), "")); !NotProposed(err) {
		t.Errorf("by its code alone it is of kind %v", errors.Unwrap(err))
	}
}
