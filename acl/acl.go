// Package acl reads Consul's rule language and decides what a token may do. It does no I/O.
package acl

import "errors"

// The token and the policies that every cluster has.
const (
	// AnonymousAccessorID and AnonymousSecret name the token of a request that carries none.
	AnonymousAccessorID = "00000000-0000-0000-0000-000000000002"
	AnonymousSecret     = "anonymous"

	// ManagementPolicyID and ManagementPolicyName name the policy that holds ManagementRules.
	ManagementPolicyID   = "00000000-0000-0000-0000-000000000001"
	ManagementPolicyName = "global-management"

	// ReadOnlyPolicyID and ReadOnlyPolicyName name the policy that holds ReadOnlyRules.
	ReadOnlyPolicyID   = "00000000-0000-0000-0000-000000000002"
	ReadOnlyPolicyName = "builtin/global-read-only"
)

// ManagementRules grants everything.
const ManagementRules = `acl = "write"
operator = "write"
keyring = "write"
agent_prefix "" { policy = "write" }
node_prefix "" { policy = "write" }
service_prefix "" { policy = "write" }
`

// ReadOnlyRules lets everything be read but secrets: reading ACLs hides those of tokens, and the gossip keys are left out.
const ReadOnlyRules = `acl = "read"
operator = "read"
agent_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "read" }
`

// IsBuiltIn reports whether a policy is one that every cluster has.
func IsBuiltIn(policyID string) bool {
	return policyID == ManagementPolicyID || policyID == ReadOnlyPolicyID
}

// Consul's clients look for these texts in replies, capitals included.
var (
	// ErrPermissionDenied is wrapped by every error of Require.
	ErrPermissionDenied = errors.New("Permission denied") //nolint:staticcheck // clients match this text
	// ErrNotFound means that no token has the given secret.
	ErrNotFound = errors.New("ACL not found")
	// ErrDisabled answers a request about ACLs while they are off.
	ErrDisabled = errors.New("ACL support disabled")
)

// Resource is a kind of thing that rules protect.
type Resource uint8

// Service, Node and Agent have names. The others are one thing each, and a name given for them is ignored.
const (
	Service Resource = iota
	Node
	Agent
	ACL
	Operator
	Keyring

	resourceCount
)

// String returns the resource's key in the rule language.
func (r Resource) String() string {
	return [resourceCount]string{"service", "node", "agent", "acl", "operator", "keyring"}[r]
}

func (r Resource) named() bool { return r <= Agent }

// Access is what a caller wants to do. A rule that allows Write allows Read.
type Access uint8

// The kinds of access.
const (
	Read Access = iota
	Write
)

// String returns "read" or "write".
func (a Access) String() string {
	if a == Read {
		return "read"
	}
	return "write"
}
