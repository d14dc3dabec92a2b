package httpapi

import (
	"cmp"
	"net/http"

	"github.com/muster-registry/muster/agent/kv"
	"github.com/muster-registry/muster/internal/pb"
)

// failureStatuses has a 500 for a session, since clients know those failures by that status and their first words.
var failureStatuses = map[pb.FailureKind]int{
	pb.FailureKind_FAILURE_INVALID:       http.StatusBadRequest,
	pb.FailureKind_FAILURE_CONDITION:     http.StatusConflict,
	pb.FailureKind_FAILURE_SESSION:       http.StatusInternalServerError,
	pb.FailureKind_FAILURE_QUOTA:         http.StatusInsufficientStorage,
	pb.FailureKind_FAILURE_DENIED:        http.StatusForbidden,
	pb.FailureKind_FAILURE_UNKNOWN_TOKEN: http.StatusForbidden,
	pb.FailureKind_FAILURE_RATE_LIMITED:  http.StatusTooManyRequests,
	pb.FailureKind_FAILURE_UNAVAILABLE:   http.StatusServiceUnavailable,
}

func errorOf(failure *pb.Failure) error {
	return statusError{cmp.Or(failureStatuses[failure.Kind], http.StatusInternalServerError), failure.Message}
}

// ask reads keys or sessions in the request's mode, and sets the headers of a read.
func (c *call) ask(query *pb.KeyQuery) (*kv.Answer, error) {
	how, err := parseRead(c.query, c.r.Header, &c.Config.HTTP)
	if err != nil {
		return nil, err
	}
	if query.Transaction != nil {
		how.Index = 0 // it has no one subject to wait for
	}
	query.Token, query.Limitable = c.token(), how.Index == 0
	if how.Index > 0 {
		if err := c.block(); err != nil {
			return nil, err
		}
		defer c.unblock()
	}
	answer, err := c.KV.Read(c.ctx, kv.Request{Query: query, Mode: how.Mode, MaxStale: how.MaxStale, Index: how.Index, Wait: how.Wait})
	if err := cmp.Or(c.ruledOut(), err); err != nil {
		return nil, err
	}
	if answer.Failure != nil {
		return nil, errorOf(answer.Failure)
	}
	c.setReadHeaders(answer.Index, consistencyOf(answer.Mode), answer.KnownLeader, answer.LastContact)
	if answer.Filtered {
		c.markFiltered()
	}
	return answer, nil
}

// replyShared answers with JSON that is made once for all who share the answer.
func (c *call) replyShared(answer *kv.Answer, encode encoder) error {
	if c.query.Has("pretty") {
		return c.replyEncoded(http.StatusOK, func(form string, encode encoder) ([]byte, error) { return answer.Body("pretty "+form, encode) }, encode)
	}
	return c.replyEncoded(http.StatusOK, answer.Body, encode)
}

// take commits one step, and reports whether its condition held.
func (c *call) take(step *pb.Step) (bool, error) {
	outcome, err := c.KV.Write(c.ctx, c.token(), &pb.Transaction{Steps: []*pb.Step{step}})
	switch {
	case err != nil:
		return false, err
	case len(outcome.Failures) == 0:
		return true, nil
	case outcome.Failures[0].Kind == pb.FailureKind_FAILURE_CONDITION:
		return false, nil
	default:
		return false, errorOf(outcome.Failures[0])
	}
}
