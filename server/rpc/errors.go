package rpc

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
)

var (
	// ErrUnavailable means that no server could answer in time. Nothing was changed.
	ErrUnavailable = errors.New("unavailable")
	// ErrUncertain means that a write was sent and not answered, so it may or may not have been made.
	ErrUncertain = errors.New("the write may or may not have been made")
	// ErrNotFound marks a request for a record that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrLevel refuses a feature that not every server has yet. Nothing was changed.
	ErrLevel = fmt.Errorf("%w until every server is upgraded", ErrUnavailable)

	// ErrNotLeader is a server's word that it proposed nothing, and that another try may work.
	ErrNotLeader = errors.New("this server is not the leader")
	// ErrOverloaded is like ErrNotLeader.
	ErrOverloaded = errors.New("the leader has too many writes waiting; try again in a second")
)

// crossing lists the errors that keep their identity between nodes.
var crossing = []struct {
	kind  error
	code  codes.Code
	final bool // asking again, or asking another server, would give the same
}{
	{acl.ErrNotFound, codes.Unauthenticated, true},
	{acl.ErrPermissionDenied, codes.PermissionDenied, true},
	{catalog.ErrInvalid, codes.InvalidArgument, true},
	{catalog.ErrBootstrapped, codes.AlreadyExists, true},
	{catalog.ErrOutOfTurn, codes.Aborted, true},
	{ErrNotFound, codes.NotFound, true},
	{api.ErrNotRestored, codes.DataLoss, true}, // a code that gRPC itself never gives
	{ErrNotLeader, codes.FailedPrecondition, false},
	{ErrOverloaded, codes.OutOfRange, false}, // gRPC itself uses ResourceExhausted, also after a write
}

// reasons are final errors that have no code to themselves. They go as invalid arguments, which is what the first release sees.
var reasons = map[string]error{"ACLS_DISABLED": acl.ErrDisabled, "FEATURE_LEVEL": ErrLevel}

// remoteError has the server's text, and is of the kind that it was there.
type remoteError struct {
	kind  error
	text  string
	final bool
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.kind }

func encode(err error) error {
	if err == nil {
		return nil
	}
	for reason, kind := range reasons {
		if errors.Is(err, kind) {
			return withReason(err, reason)
		}
	}
	for _, c := range crossing {
		if errors.Is(err, c.kind) {
			return status.Error(c.code, err.Error())
		}
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	return status.Error(codes.Unavailable, err.Error())
}

func withReason(err error, reason string) error {
	detailed, detailErr := status.New(codes.InvalidArgument, err.Error()).WithDetails(&errdetails.ErrorInfo{Reason: reason})
	if detailErr != nil {
		return status.Error(codes.Internal, errors.Join(err, detailErr).Error())
	}
	return detailed.Err()
}

func decode(err error) error {
	s, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && reasons[info.Reason] != nil {
			return remoteError{reasons[info.Reason], s.Message(), true}
		}
	}
	for _, c := range crossing {
		if s.Code() == c.code {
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
	return errors.Is(err, ErrNotLeader) || errors.Is(err, ErrOverloaded)
}
