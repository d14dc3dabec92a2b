package acl

import "fmt"

// Authorizer decides for one token. It never changes, and is safe for concurrent use.
type Authorizer struct {
	accessorID   string
	defaultAllow bool
	rules        [resourceCount]trie
}

// NewAuthorizer merges a token's policies.
//
// A rule for the exact name decides; failing that, the rule with the longest prefix. Where several
// rules are as specific, deny wins, then write, then list. With no rule, defaultAllow decides, except that it
// never gives access to ACLs themselves. Names are compared byte for byte.
func NewAuthorizer(accessorID string, defaultAllow bool, policies ...*Policy) *Authorizer {
	a := &Authorizer{accessorID: accessorID, defaultAllow: defaultAllow}
	for _, policy := range policies {
		for _, r := range policy.rules {
			a.rules[r.resource].add(r)
		}
	}
	for _, policy := range policies {
		for _, resource := range policy.unreadable {
			a.rules[resource] = trie{prefix: deny}
		}
	}
	return a
}

var (
	allowAll = NewAuthorizer("", true, &Policy{rules: []rule{{resource: ACL, level: write}}})
	denyAll  = NewAuthorizer("", false)
)

// AllowAll returns an Authorizer that allows everything, ACLs included. It has no accessor.
// A down_policy of "allow" must not reach ACLs: use NewAuthorizer with no policies for that.
func AllowAll() *Authorizer { return allowAll }

// DenyAll returns an Authorizer that allows nothing. It has no accessor.
func DenyAll() *Authorizer { return denyAll }

// Accessor returns the token's accessor ID, which is not a secret.
func (a *Authorizer) Accessor() string { return a.accessorID }

// Allows reports whether the token has that access. It takes time in proportion to the name, and does not allocate.
func (a *Authorizer) Allows(resource Resource, name string, access Access) bool {
	if !resource.named() {
		name = ""
	}
	switch a.rules[resource].find(name) {
	case write:
		return true
	case list:
		return access <= List
	case read:
		return access == Read
	case deny:
		return false
	default:
		return a.defaultAllow && resource != ACL
	}
}

// RequireTree returns nil if the token may write every key that starts with a prefix, whichever exist.
func (a *Authorizer) RequireTree(prefix string) error {
	covering, narrowed := a.rules[Key].findTree(prefix)
	if !narrowed && (covering == write || covering == unset && a.defaultAllow) {
		return nil
	}
	return a.denial(Key, Write, fmt.Sprintf(" on all that starts with %.256q", prefix))
}

// MaySee reports whether something may be read that is on a node and of a service. An empty name asks for nothing.
func (a *Authorizer) MaySee(node, service string) bool {
	return (node == "" || a.Allows(Node, node, Read)) && (service == "" || a.Allows(Service, service, Read))
}

// Require returns nil if the token has that access. Otherwise its error wraps ErrPermissionDenied,
// and names the accessor, the permission and the resource.
func (a *Authorizer) Require(resource Resource, name string, access Access) error {
	if a.Allows(resource, name, access) {
		return nil
	}
	if resource.named() {
		return a.denial(resource, access, fmt.Sprintf(" on %.256q", name))
	}
	return a.denial(resource, access, "")
}

func (a *Authorizer) denial(resource Resource, access Access, target string) error {
	token := "the token"
	if a.accessorID != "" {
		token = fmt.Sprintf("token with AccessorID '%s'", a.accessorID)
	}
	if a.accessorID == AnonymousAccessorID {
		target += "; that is the anonymous token, used when a request carries none"
	}
	return fmt.Errorf("%w: %s lacks permission '%s:%s'%s", ErrPermissionDenied, token, resource, access, target)
}
