package convert

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// Transaction returns the steps of a request.
func Transaction(ops []api.TxnOp) (*pb.Transaction, error) {
	transaction := &pb.Transaction{}
	for i, op := range ops {
		converted, err := step(op)
		if err != nil {
			return nil, fmt.Errorf("step %d: %w", i, err)
		}
		transaction.Steps = append(transaction.Steps, converted)
	}
	return transaction, nil
}

func verb(given api.Verb) (pb.Verb, error) {
	found := pb.Verb(pb.Verb_value["VERB_"+strings.ToUpper(strings.ReplaceAll(string(given), "-", "_"))])
	if found == pb.Verb_VERB_UNSET {
		return found, errkind.Invalidf("unknown verb %.40q", given)
	}
	return found, nil
}

func step(op api.TxnOp) (*pb.Step, error) {
	switch op {
	case api.TxnOp{}:
	case api.TxnOp{KV: op.KV}:
		return keyStep(op.KV)
	case api.TxnOp{Node: op.Node}:
		n := &op.Node.Node
		return itemStep(op.Node.Verb, n.ModifyIndex, &pb.ItemStep{}, &api.CatalogRegistration{
			ID: n.ID, Node: n.Node, Address: n.Address, TaggedAddresses: n.TaggedAddresses, NodeMeta: n.Meta, Locality: n.Locality,
		})
	case api.TxnOp{Service: op.Service}:
		s := &op.Service.Service
		named := &pb.ItemStep{Service: &pb.Service{Id: cmp.Or(s.ID, s.Service)}}
		return itemStep(op.Service.Verb, s.ModifyIndex, named, &api.CatalogRegistration{Node: op.Service.Node, Service: s})
	case api.TxnOp{Check: op.Check}:
		c := &op.Check.Check
		named := &pb.ItemStep{Check: &pb.Check{Id: cmp.Or(c.CheckID, c.Name)}}
		return itemStep(op.Check.Verb, c.ModifyIndex, named, &api.CatalogRegistration{Node: c.Node, Check: c})
	}
	return nil, errkind.Invalidf("give exactly one of KV, Node, Service and Check")
}

func keyStep(op *api.KVOp) (*pb.Step, error) {
	action, err := verb(op.Verb)
	key := &pb.KeyStep{Verb: action, Name: KeyName(op.Key), Value: op.Value, Flags: op.Flags, Index: op.Index, Session: op.Session}
	return &pb.Step{Step: &pb.Step_Key{Key: key}}, cmp.Or(err, Scope(op.Namespace, op.Partition, ""))
}

// itemStep completes a step that names its service or check. Only one that sets the item needs all of it.
func itemStep(given api.Verb, index uint64, item *pb.ItemStep, whole *api.CatalogRegistration) (_ *pb.Step, err error) {
	item.Node, item.Index = &pb.Node{Name: whole.Node}, index
	if item.Verb, err = verb(given); err != nil {
		return nil, err
	}
	if item.Verb == pb.Verb_VERB_SET || item.Verb == pb.Verb_VERB_CAS {
		registration, err := Registration(whole)
		if err != nil {
			return nil, err
		}
		item.Node, item.Service = registration.Node, registration.Service
		if len(registration.Checks) > 0 {
			item.Check = registration.Checks[0]
		}
	}
	return &pb.Step{Step: &pb.Step_Item{Item: item}}, nil
}

// Outcome renders that of a transaction.
func (r Renderer) Outcome(outcome *pb.Outcome) (shown api.TxnOutcome) {
	for _, failure := range outcome.GetFailures() {
		shown.Errors = append(shown.Errors, api.TxnError{OpIndex: int(failure.Step), What: failure.Message})
	}
	for _, result := range outcome.GetResults() {
		shown.Results = append(shown.Results, r.result(result))
	}
	if shown.Errors == nil {
		shown.Results = List(shown.Results)
	}
	return shown
}

func (r Renderer) result(result *pb.Result) api.TxnResult {
	switch {
	case result.Key != nil:
		return api.TxnResult{KV: new(Key(result.Key))}
	case result.Check != nil:
		return api.TxnResult{Check: new(r.check(result.Node.Name, result.Service, result.Check))}
	case result.Service != nil:
		return api.TxnResult{Service: new(r.Service(result.Service))}
	default:
		return api.TxnResult{Node: new(r.Node(result.Node))}
	}
}
