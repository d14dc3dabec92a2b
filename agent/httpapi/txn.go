package httpapi

import (
	"errors"
	"net/http"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

func (c *call) transact() error {
	transaction, err := c.decodeTransaction()
	if err != nil {
		return err
	}
	outcome, err := c.outcomeOf(transaction)
	if err != nil {
		return err
	}
	status := http.StatusOK
	for _, failure := range outcome.GetFailures() {
		switch failure.Kind {
		case pb.FailureKind_FAILURE_INVALID, pb.FailureKind_FAILURE_CONDITION, pb.FailureKind_FAILURE_SESSION, pb.FailureKind_FAILURE_DENIED:
			status = http.StatusConflict
		default:
			return errorOf(failure) // it is not the fault of a step
		}
	}
	if outcome.GetFiltered() {
		c.markFiltered()
	}
	return c.replyWith(status, c.render.Outcome(outcome))
}

func (c *call) outcomeOf(transaction *pb.Transaction) (*pb.Outcome, error) {
	if catalog.Writes(transaction) {
		return c.KV.Write(c.ctx, c.token(), transaction)
	}
	answer, err := c.ask(&pb.KeyQuery{Subject: pb.Subject_SUBJECT_TRANSACTION, Transaction: transaction})
	if err != nil {
		return nil, err
	}
	return answer.Outcome, nil
}

func (c *call) decodeTransaction() (*pb.Transaction, error) {
	limits := &c.Config.Keys
	data, err := c.readBody(limits.MaxTxnBytes)
	if errors.Is(err, errBodyTooLong) {
		return nil, statusf(http.StatusRequestEntityTooLarge, "Request body is too large: the limit is %d bytes; see limits.txn_max_req_len", limits.MaxTxnBytes)
	} else if err != nil {
		return nil, err
	}
	ops, err := decodeBytes[[]api.TxnOp](data)
	if err != nil {
		return nil, err
	}
	if len(*ops) > catalog.MaxSteps {
		return nil, statusf(http.StatusRequestEntityTooLarge, "Transaction contains too many operations: it has %d, and the limit is %d", len(*ops), catalog.MaxSteps)
	}
	for _, op := range *ops {
		if op.KV != nil && int64(len(op.KV.Value)) > limits.MaxValueBytes {
			return nil, c.valueTooLarge(op.KV.Key)
		}
	}
	return convert.Transaction(*ops)
}
