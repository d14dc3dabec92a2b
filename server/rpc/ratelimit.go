package rpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster-registry/muster/catalog/pb"
)

// ErrRateLimited is a server's refusal of a call for limits.request_limits. Nothing was changed.
var ErrRateLimited = errors.New("rate limit exceeded")

// RateLimits are the calls that one server takes in a second. A negative rate is no limit.
type RateLimits struct {
	Read, Write float64
	// Without Enforce, calls over a rate are only counted and logged.
	Enforce bool
}

// NoRateLimits lets every call through, and counts none.
var NoRateLimits = RateLimits{Read: -1, Write: -1}

// RateLimiter applies RateLimits to the calls that a server gets.
type RateLimiter struct {
	logger      *slog.Logger
	read, write allowance
}

// allowance is the limit on one kind of call.
type allowance struct {
	key              string
	bucket           atomic.Pointer[bucket] // nil for no limit
	refused, allowed atomic.Uint64          // of the calls over the rate
	warning          rate.Sometimes
}

type bucket struct {
	*rate.Limiter
	enforce bool
}

// Excess counts the calls of one kind that were over their rate.
type Excess struct{ Refused, Allowed uint64 }

// NewRateLimiter returns a RateLimiter that goes by limits until Set.
func NewRateLimiter(limits RateLimits, logger *slog.Logger) *RateLimiter {
	const warnEvery = 10 * time.Second
	l := &RateLimiter{
		logger: logger,
		read:   allowance{key: "limits.request_limits.read_rate", warning: rate.Sometimes{Interval: warnEvery}},
		write:  allowance{key: "limits.request_limits.write_rate", warning: rate.Sometimes{Interval: warnEvery}},
	}
	l.Set(limits)
	return l
}

// Set puts new limits into effect.
func (l *RateLimiter) Set(limits RateLimits) {
	l.read.set(limits.Read, limits.Enforce)
	l.write.set(limits.Write, limits.Enforce)
}

func (a *allowance) set(perSecond float64, enforce bool) {
	if perSecond < 0 {
		a.bucket.Store(nil)
		return
	}
	burst := int(min(math.Ceil(perSecond), math.MaxInt32)) // a second's calls may come at once
	a.bucket.Store(&bucket{rate.NewLimiter(rate.Limit(perSecond), burst), enforce})
}

// Excess returns the counts so far.
func (l *RateLimiter) Excess() (read, write Excess) {
	return Excess{l.read.refused.Load(), l.read.allowed.Load()}, Excess{l.write.refused.Load(), l.write.allowed.Load()}
}

// relayable is every request that a follower may pass on to the leader.
type relayable interface{ GetRelayed() bool }

// admit returns the gRPC status with which to refuse a call, if any. A nil RateLimiter refuses none.
func (l *RateLimiter) admit(ctx context.Context, method string, request relayable) error {
	if l == nil || l.read.bucket.Load() == nil && l.write.bucket.Load() == nil {
		return nil
	}
	a := l.allowanceFor(ctx, method, request)
	// A relayed call was counted by the server that took it first.
	if a == nil || request.GetRelayed() && RequireServer(ctx) == nil {
		return nil
	}
	b := a.bucket.Load()
	if b == nil || b.Allow() {
		return nil
	}
	a.warning.Do(func() {
		l.logger.Warn("calls are over their rate", "limit", a.key, "enforced", b.enforce, "call", method, "from", originOf(ctx).Addr)
	})
	if !b.enforce {
		a.allowed.Add(1)
		return nil
	}
	a.refused.Add(1)
	return encodeRateLimited(fmt.Errorf("%w: a server's %s is %v a second; try again later", ErrRateLimited, a.key, b.Limit()))
}

// allowanceFor is nil for a call that is never limited, as is any that is not named here.
func (l *RateLimiter) allowanceFor(ctx context.Context, method string, request relayable) *allowance {
	isRead := false
	switch request := request.(type) {
	case *pb.Query:
		isRead = method == pb.Registry_Explain_FullMethodName || sentAsLimitable(ctx)
	case *pb.ACLQuery:
		isRead = sentAsLimitable(ctx)
	case *pb.OperatorRequest:
		isRead = request.Operation == pb.Operation_LIST_DRAINS // the others are for mending the cluster
	case *pb.WriteRequest:
		if limitableWrite(request) {
			return &l.write
		}
	}
	if isRead {
		return &l.read
	}
	return nil
}

// limitableWrite leaves out the writes that take an instance or a right away.
func limitableWrite(request *pb.WriteRequest) bool {
	if registration := request.GetRegister(); registration != nil {
		failing := func(check *pb.Check) bool { return check.GetStatus() != pb.Status_PASSING }
		return !slices.ContainsFunc(registration.Checks, failing)
	}
	change := request.GetAcl().GetChange()
	return change.GetToken() != nil || change.GetPolicy() != nil || change.GetRole() != nil
}

// encodeRateLimited uses the code of ErrOverloaded. From that, an agent that knows nothing of
// rate limits still learns that a write was not made, and that it may try again.
func encodeRateLimited(err error) error {
	detailed, detailErr := status.New(codes.OutOfRange, err.Error()).WithDetails(&errdetails.QuotaFailure{})
	if detailErr != nil {
		return status.Error(codes.OutOfRange, errors.Join(err, detailErr).Error())
	}
	return detailed.Err()
}

// decodeCall is decode for a call that may have been limited. The refusal is final: to ask another server would only add to the load.
func decodeCall(err error) error {
	if status.Code(err) != codes.OutOfRange {
		return decode(err)
	}
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if _, limited := detail.(*errdetails.QuotaFailure); limited {
			return remoteError{kind: ErrRateLimited, text: s.Message(), final: true}
		}
	}
	return decode(err)
}
