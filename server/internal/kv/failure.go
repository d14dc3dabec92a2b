// Package kv serves keys, sessions and transactions: it authorises them, reads them, commits them in groups, and wakes their watches.
package kv

import (
	"errors"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// errSessionTTL has the words that clients look for.
var errSessionTTL = errors.New("Invalid Session TTL") //nolint:staticcheck // clients match this text

// failureOf puts an error into the answer to one request of many.
func failureOf(step int, err error) *pb.Failure {
	failure := &pb.Failure{Step: uint32(step), Message: err.Error()}
	switch {
	case errors.Is(err, acl.ErrNotFound):
		failure.Kind = pb.FailureKind_FAILURE_UNKNOWN_TOKEN
	case errors.Is(err, acl.ErrPermissionDenied):
		failure.Kind = pb.FailureKind_FAILURE_DENIED
	case errors.Is(err, errkind.ErrRateLimited):
		failure.Kind = pb.FailureKind_FAILURE_RATE_LIMITED
	case errors.Is(err, errSessionTTL):
		failure.Kind = pb.FailureKind_FAILURE_SESSION
	}
	return failure
}
