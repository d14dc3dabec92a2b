package kv

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/batch"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/rpc"
	"github.com/muster-registry/muster/server/internal/auth"
)

// Keys have one entry of this size in Raft at a time, so that whatever else is proposed never waits for more than that.
var (
	entrySize = batch.Size{Items: catalog.IndexScale, Bytes: 1 << 20}
	queueSize = batch.Size{Items: 128 * catalog.IndexScale, Bytes: 64 << 20}
)

// Writer commits transactions during one term as leader. Those that come together share a Raft entry.
type Writer struct {
	service     *Service
	queue       *batch.Queue[*pb.Transaction, *pb.Outcome]
	passedDelay func(key string) uint64
}

// NewWriter returns a Writer that commits nothing until Run. passedDelay is that of a sessions.Timers.
func NewWriter(service *Service, transact func(*pb.Command) ([]*pb.Outcome, error), passedDelay func(key string) uint64) *Writer {
	commit := func(_ context.Context, transactions []*pb.Transaction) ([]*pb.Outcome, error) {
		all := &pb.Transactions{Transactions: transactions, Quota: service.Settings.Quota}
		return transact(&pb.Command{Change: &pb.Command_Transactions{Transactions: all}})
	}
	return &Writer{service: service, passedDelay: passedDelay, queue: batch.New(batch.Options[*pb.Transaction, *pb.Outcome]{
		Send: commit, Size: sizeOf, Batch: entrySize, Waiting: queueSize, InFlight: 1, Patience: time.Hour,
		Full: errkind.ErrOverloaded, Stopped: errkind.ErrNotLeader,
	})}
}

// sizeOf gives a transaction on nodes, services or checks an entry of its own. Their indexes are whole Raft indexes,
// so two changes in one entry could not be told apart by compare-and-set.
func sizeOf(transaction *pb.Transaction) batch.Size {
	size := batch.Size{Items: 1, Bytes: proto.Size(transaction)}
	if slices.ContainsFunc(transaction.Steps, func(step *pb.Step) bool { return step.GetItem() != nil }) {
		size.Items = entrySize.Items
	}
	return size
}

// Run commits until ctx ends.
func (w *Writer) Run(ctx context.Context) { w.queue.Run(ctx) }

// Write gives an outcome for each write. It fails as a whole only if it proposed nothing, or ctx ended.
func (w *Writer) Write(ctx context.Context, writes []*pb.KeyWrite) ([]*pb.Outcome, error) {
	type accepted struct {
		at  int
		who *auth.Caller
	}
	state, outcomes := w.service.Catalog.State(), make([]*pb.Outcome, len(writes))
	var places []accepted
	var transactions []*pb.Transaction
	for i, write := range writes {
		who, failures := w.prepare(state, write)
		if failures != nil {
			outcomes[i] = &pb.Outcome{Failures: failures}
			continue
		}
		places, transactions = append(places, accepted{i, who}), append(transactions, write.Transaction)
	}
	pending, err := w.queue.Add(ctx, transactions...)
	if err != nil {
		return nil, err
	}

	unproposed := 0
	for i, p := range pending {
		outcome, err := p.Wait()
		switch {
		case rpc.NotProposed(err):
			unproposed++
			outcome = &pb.Outcome{Failures: []*pb.Failure{{Kind: pb.FailureKind_FAILURE_UNAVAILABLE, Message: err.Error()}}}
		case err != nil:
			outcome = &pb.Outcome{Failures: []*pb.Failure{{Kind: pb.FailureKind_FAILURE_UNCERTAIN, Message: err.Error()}}}
		}
		outcomes[places[i].at] = filter(places[i].who, outcome)
	}
	if unproposed > 0 && unproposed == len(pending) {
		return nil, errkind.ErrNotLeader // so the agent tries the next leader
	}
	return outcomes, ctx.Err()
}

func (w *Writer) prepare(state *catalog.State, write *pb.KeyWrite) (*auth.Caller, []*pb.Failure) {
	who, err := w.service.Auth.Authenticate(state, write.Token)
	switch {
	case err != nil:
	case !catalog.Writes(write.Transaction):
		err = errkind.Invalidf("the transaction writes nothing")
	case slices.ContainsFunc(write.Transaction.Steps, adds):
		err = w.service.Rates.AdmitWrite()
	}
	if err != nil {
		return nil, []*pb.Failure{failureOf(0, err)}
	}
	for _, step := range write.Transaction.Steps {
		if key := step.GetKey(); key.GetVerb() == pb.Verb_VERB_LOCK {
			key.PassedDelay = w.passedDelay(key.Name)
		}
	}
	return who, w.service.authorize(state, who, write.Transaction)
}

// adds is false for a step that only takes something away, which no rate limits.
func adds(step *pb.Step) bool {
	verb := max(step.GetKey().GetVerb(), step.GetItem().GetVerb())
	return verb == pb.Verb_VERB_SET || verb == pb.Verb_VERB_CAS || verb == pb.Verb_VERB_LOCK || step.GetCreateSession() != nil
}
