package api

import (
	"context"
	"net/http"
)

// Verb is what a step of a transaction does.
type Verb string

// The first five verbs are also for nodes, services and checks.
const (
	VerbGet            Verb = "get"
	VerbSet            Verb = "set"
	VerbCAS            Verb = "cas"
	VerbDelete         Verb = "delete"
	VerbDeleteCAS      Verb = "delete-cas"
	VerbGetOrEmpty     Verb = "get-or-empty"
	VerbGetTree        Verb = "get-tree"
	VerbDeleteTree     Verb = "delete-tree"
	VerbLock           Verb = "lock"
	VerbUnlock         Verb = "unlock"
	VerbCheckIndex     Verb = "check-index"
	VerbCheckSession   Verb = "check-session"
	VerbCheckNotExists Verb = "check-not-exists"
)

// TxnOp is one step of a transaction. Exactly one field is set.
type TxnOp struct {
	KV      *KVOp      `json:",omitempty"`
	Node    *NodeOp    `json:",omitempty"`
	Service *ServiceOp `json:",omitempty"`
	Check   *CheckOp   `json:",omitempty"`
}

// KVOp is a step for a key, or for those that start with it.
type KVOp struct {
	Verb      Verb
	Key       string
	Value     []byte `json:",omitempty"`
	Flags     uint64 `json:",omitempty"`
	Index     uint64 `json:",omitempty"`
	Session   string `json:",omitempty"`
	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
}

// NodeOp is a step for an external node. Here and below, compare-and-set goes by the item's ModifyIndex.
type NodeOp struct {
	Verb Verb
	Node Node
}

// ServiceOp is a step for a service on an external node.
type ServiceOp struct {
	Verb    Verb
	Node    string
	Service AgentService
}

// CheckOp is a step for a check on an external node.
type CheckOp struct {
	Verb  Verb
	Check HealthCheck
}

// TxnOutcome has Errors only if the transaction changed nothing, and otherwise the Results of its steps.
type TxnOutcome struct {
	Results []TxnResult
	Errors  []TxnError
}

// TxnResult has exactly one field set. A key has its value only if the step read it, and a step that deletes has no result.
type TxnResult struct {
	KV      *KVPair       `json:",omitempty"`
	Node    *Node         `json:",omitempty"`
	Service *AgentService `json:",omitempty"`
	Check   *HealthCheck  `json:",omitempty"`
}

// TxnError says why a step failed.
type TxnError struct {
	OpIndex int
	What    string
}

// Txn takes all of some steps, or none. The query's mode counts only if they all read.
func (c *Client) Txn(ctx context.Context, steps []TxnOp, q Query) (TxnOutcome, error) {
	outcome, _, err := call[TxnOutcome](ctx, c, request{method: http.MethodPut, path: "txn", body: steps, query: q, accept: []int{http.StatusConflict}})
	return outcome, err
}
