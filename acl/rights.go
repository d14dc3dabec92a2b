package acl

import (
	"fmt"

	"github.com/muster-registry/muster/internal/pb"
)

// Compile turns a token's rights, as the servers gather them, into its Authorizer.
func Compile(rights *pb.Rights) (*Authorizer, error) {
	var policies []*Policy
	for _, rules := range rights.Rules {
		policy, err := ParseStored(rules)
		if err != nil {
			return nil, fmt.Errorf("a policy of token %s: %w", rights.AccessorId, err)
		}
		policies = append(policies, policy)
	}
	for _, name := range rights.ServiceIdentities {
		policies = append(policies, ServiceIdentity(name))
	}
	for _, name := range rights.NodeIdentities {
		policies = append(policies, NodeIdentity(name))
	}
	return NewAuthorizer(rights.AccessorId, rights.DefaultAllow, policies...), nil
}
