package config

import (
	"cmp"
	"slices"
	"strings"
)

// acl resolves the acl block. A key in it overrides its older name, in whichever file each stands.
func (b *builder) acl() {
	a, k, given := &b.config.ACL, &b.keys, &b.keys.ACL
	// Before there was acl.enabled, naming the ACL datacenter turned ACLs on.
	a.Enabled = k.ACLDatacenter != ""
	set(&a.Enabled, given.Enabled)

	switch key, policy := newOrOld("acl.default_policy", given.DefaultPolicy, "acl_default_policy", k.ACLDefaultPolicy); policy {
	case "", "allow":
	case "deny":
		a.DefaultAllow = false
		if !a.Enabled {
			b.warn(key, "nothing is denied until acl.enabled is true")
		}
	default:
		b.fail(key, `%q is not "allow" or "deny"`, policy)
	}
	key, down := newOrOld("acl.down_policy", given.DownPolicy, "acl_down_policy", k.ACLDownPolicy)
	a.DownPolicy = cmp.Or(DownPolicy(down), a.DownPolicy)
	if !slices.Contains([]DownPolicy{DownAllow, DownDeny, DownExtendCache, DownAsyncCache}, a.DownPolicy) {
		b.fail(key, `%q is not "allow", "deny", "extend-cache" or "async-cache"`, down)
	}

	setAtLeast(b, "acl_ttl", &a.TokenTTL, k.ACLTTL, 0)
	setAtLeast(b, "acl.token_ttl", &a.TokenTTL, given.TokenTTL, 0)
	setAtLeast(b, "acl.policy_ttl", &a.PolicyTTL, given.PolicyTTL, 0)
	setAtLeast(b, "acl.role_ttl", &a.RoleTTL, given.RoleTTL, 0)
	a.EnableTokenPersistence = given.EnableTokenPersistence
	a.KeyListPolicy = k.ACLKeyListPolicy
	set(&a.KeyListPolicy, given.EnableKeyListPolicy)
	tokens := &given.Tokens
	a.Tokens = Tokens{
		InitialManagement:      cmp.Or(tokens.InitialManagement, tokens.Master, k.ACLMasterToken),
		Default:                cmp.Or(tokens.Default, k.ACLToken),
		Agent:                  cmp.Or(tokens.Agent, k.ACLAgentToken),
		AgentRecovery:          cmp.Or(tokens.AgentRecovery, tokens.AgentMaster, k.ACLAgentMasterToken),
		ConfigFileRegistration: tokens.ConfigFileRegistration,
	}

	key, primary := newOrOld("primary_datacenter", k.PrimaryDatacenter, "acl_datacenter", k.ACLDatacenter)
	switch {
	case primary == "" || strings.EqualFold(primary, b.config.Datacenter):
	case a.Enabled:
		// The cluster would start with no policies, and with ACL bootstrap open to anyone.
		b.fail(key, "ACLs cannot come from another datacenter (%q); remove it, and give this one its own tokens", primary)
	default:
		b.warn(key, "ignored: "+noFederation)
	}
}

func newOrOld(newKey, newValue, oldKey, oldValue string) (key, value string) {
	if newValue != "" {
		return newKey, newValue
	}
	return oldKey, oldValue
}
