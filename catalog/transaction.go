package catalog

import (
	"fmt"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	// MaxSteps bounds one transaction.
	MaxSteps = 128
	// maxResultBytes bounds the keys that one transaction reads. Every server makes its results.
	maxResultBytes = 16 << 20
)

func failed(kind pb.FailureKind, format string, args ...any) *pb.Failure {
	return &pb.Failure{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func unmet(format string, args ...any) *pb.Failure {
	return failed(pb.FailureKind_FAILURE_CONDITION, format, args...)
}

// OnlyReads reports whether a step can change nothing.
func OnlyReads(step *pb.Step) bool {
	switch max(step.GetKey().GetVerb(), step.GetItem().GetVerb()) {
	case pb.Verb_VERB_GET, pb.Verb_VERB_GET_OR_EMPTY, pb.Verb_VERB_GET_TREE,
		pb.Verb_VERB_CHECK_INDEX, pb.Verb_VERB_CHECK_SESSION, pb.Verb_VERB_CHECK_NOT_EXISTS:
		return true
	default:
		return false
	}
}

// Writes reports whether a transaction can change anything.
func Writes(transaction *pb.Transaction) bool {
	return slices.ContainsFunc(transaction.GetSteps(), func(step *pb.Step) bool { return !OnlyReads(step) })
}

// results gathers a transaction's outcome.
type results struct {
	pb.Outcome
	keyBytes int
}

func (r *results) add(result *pb.Result) { r.Results = append(r.Results, result) }

func (r *results) addKey(key StoredKey) *pb.Failure {
	r.keyBytes += len(key)
	if r.keyBytes > maxResultBytes {
		return failed(pb.FailureKind_FAILURE_INVALID, "the transaction reads over %d MiB of keys, which is the limit", maxResultBytes>>20)
	}
	r.add(&pb.Result{Key: key.Decode()})
	return nil
}

// run takes every step, so that the outcome names all that fail.
func run(transaction *pb.Transaction, take func(*pb.Step, *results) *pb.Failure) *pb.Outcome {
	r := &results{}
	for i, step := range transaction.Steps {
		if failure := take(step, r); failure != nil {
			failure.Step = uint32(i)
			r.Failures = append(r.Failures, failure)
		}
	}
	if len(r.Failures) > 0 {
		r.Results = nil
	}
	return &r.Outcome
}

// Evaluate gives the outcome of a transaction for which Writes is false.
func (s *State) Evaluate(transaction *pb.Transaction) *pb.Outcome {
	return run(transaction, s.readStep)
}

func (s *State) readStep(step *pb.Step, r *results) *pb.Failure {
	if item := step.GetItem(); item != nil {
		return s.readItem(item, r)
	}
	return s.readKey(step.GetKey(), r)
}

// Outcomes are those of the transactions in the last entry that was applied, or nil if it had none.
func (t *Txn) Outcomes() []*pb.Outcome { return t.outcomes }

func (t *Txn) transactAll(all *pb.Transactions) {
	for i, transaction := range all.Transactions {
		t.position = uint64(i)
		t.outcomes = append(t.outcomes, t.transact(transaction, all.Quota))
	}
}

func (t *Txn) transact(transaction *pb.Transaction, quota uint64) *pb.Outcome {
	take := func(step *pb.Step, r *results) *pb.Failure { return t.takeStep(step, r, quota) }
	if len(transaction.Steps) == 1 {
		return run(transaction, take) // a step that fails has changed nothing
	}
	t.sealEdited()
	before, changes := t.State, t.changes
	t.State = before.fork()
	outcome := run(transaction, take)
	if len(outcome.Failures) > 0 {
		t.State, t.changes, t.edited = before.fork(), changes, nil
	}
	return outcome
}

func (t *Txn) takeStep(step *pb.Step, r *results, quota uint64) *pb.Failure {
	if OnlyReads(step) {
		return t.readStep(step, r)
	}
	switch step := step.Step.(type) {
	case *pb.Step_Key:
		return t.writeKey(step.Key, r, quota)
	case *pb.Step_Item:
		return t.writeItem(step.Item, r)
	case *pb.Step_CreateSession:
		return t.createSession(step.CreateSession)
	case *pb.Step_DestroySession:
		t.endSession(t.Session(step.DestroySession))
		return nil
	default:
		return failed(pb.FailureKind_FAILURE_INVALID, "the step is empty")
	}
}
