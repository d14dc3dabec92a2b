package rpc

import (
	"context"
	"errors"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
)

// crossing lists the errors that keep their identity between nodes. The first match counts. Kinds that share a
// code are told apart by a reason, and a release that knows none takes each for the one that has no reason.
var crossing = []struct {
	kind   error
	code   codes.Code
	reason string
	final  bool // asking again, or asking another server, would give the same, or only add to the load
}{
	{acl.ErrDisabled, codes.InvalidArgument, "ACLS_DISABLED", true},
	{errkind.ErrLevel, codes.InvalidArgument, "FEATURE_LEVEL", true},
	{errkind.ErrIssuer, codes.InvalidArgument, "ISSUER", true},
	{errkind.ErrRateLimited, codes.OutOfRange, "RATE_LIMITED", true},
	{acl.ErrNotFound, codes.Unauthenticated, "", true},
	{acl.ErrPermissionDenied, codes.PermissionDenied, "", true},
	{errkind.ErrInvalid, codes.InvalidArgument, "", true},
	{catalog.ErrBootstrapped, codes.AlreadyExists, "", true},
	{catalog.ErrOutOfTurn, codes.Aborted, "", true},
	{errkind.ErrNotFound, codes.NotFound, "", true},
	{api.ErrNotRestored, codes.DataLoss, "", true}, // a code that gRPC itself never gives
	{errkind.ErrNotLeader, codes.FailedPrecondition, "", false},
	{errkind.ErrOverloaded, codes.OutOfRange, "", false}, // gRPC itself uses ResourceExhausted, also after a write
}

// remoteError has the server's text, and is of the kind that it was there.
type remoteError struct {
	kind  error
	text  string
	final bool
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.kind }

// Encode turns a handler's error into a gRPC status.
func Encode(err error) error {
	if err == nil {
		return nil
	}
	for _, c := range crossing {
		if errors.Is(err, c.kind) {
			return withReason(status.New(c.code, err.Error()), c.reason)
		}
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	return status.Error(codes.Unavailable, err.Error())
}

func withReason(s *status.Status, reason string) error {
	if reason == "" {
		return s.Err()
	}
	detailed, err := s.WithDetails(&errdetails.ErrorInfo{Reason: reason})
	if err != nil {
		return status.Errorf(s.Code(), "%s (%v)", s.Message(), err)
	}
	return detailed.Err()
}

// Decode is the inverse of Encode. It leaves alone an error that is no gRPC status.
func Decode(err error) error {
	s, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	reason := ""
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			reason = info.Reason
		}
	}
	for _, c := range crossing {
		if s.Code() == c.code && (c.reason == reason || c.reason == "") {
			return remoteError{c.kind, s.Message(), c.final}
		}
	}
	return remoteError{text: s.Message()}
}

// Final reports whether err is a server's answer, as opposed to a failure to get one.
func Final(err error) bool {
	var remote remoteError
	return errors.As(err, &remote) && remote.final
}

// NotProposed reports whether a write that failed with err is safe to send again.
func NotProposed(err error) bool {
	return errors.Is(err, errkind.ErrNotLeader) || errors.Is(err, errkind.ErrOverloaded)
}
