package login

import (
	"fmt"
	"strings"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/filter"
	"github.com/muster-registry/muster/internal/pb"
)

// ValidateRule refuses a rule that could match nothing, or bind nothing, under its method.
func ValidateRule(rule *pb.BindingRule, method *pb.AuthMethod) error {
	if _, err := filter.Compile[Claims](rule.Selector); err != nil {
		return errkind.Invalidf("Selector: %v", err)
	}
	sample := Claims{Values: map[string]string{}}
	for _, name := range method.Jwt.ClaimMappings {
		sample.Values[name] = "sample"
	}
	b, missing := sample.bind(rule)
	switch {
	case rule.BindName == "" || len(rule.BindName)+len(rule.TemplateNameVariable) > catalog.MaxNameBytes:
		return errkind.Invalidf("BindName must be 1 to %d bytes long", catalog.MaxNameBytes)
	case missing != "":
		return errkind.Invalidf("%.64q is not ${value.NAME} with a name from the ClaimMappings of auth method %q", missing, method.Name)
	case rule.BindType != pb.BindType_BIND_TEMPLATED_POLICY && rule.TemplateNameVariable != "":
		return errkind.Invalidf(`BindVars needs the BindType "templated-policy"`)
	}
	return b.validate()
}

// binding is what a rule names for one login.
type binding struct {
	kind           pb.BindType
	name, variable string
}

func (c Claims) bind(rule *pb.BindingRule) (_ binding, missing string) {
	// As in Consul, the claims go into a name in lower case.
	folded := Claims{Values: make(map[string]string, len(c.Values))}
	for name, value := range c.Values {
		folded.Values[name] = strings.ToLower(value)
	}
	name, missing := folded.fill(rule.BindName)
	if missing != "" {
		return binding{}, missing
	}
	variable, missing := folded.fill(rule.TemplateNameVariable)
	return binding{rule.BindType, name, variable}, missing
}

func (b binding) validate() error {
	switch b.kind {
	case pb.BindType_BIND_SERVICE, pb.BindType_BIND_NODE:
		return acl.ValidIdentity(b.name)
	case pb.BindType_BIND_TEMPLATED_POLICY:
		return acl.ValidTemplated(b.name, b.variable)
	case pb.BindType_BIND_ROLE, pb.BindType_BIND_POLICY:
		return nil
	default:
		return errkind.Invalidf(`BindType must be "service", "node", "role", "policy" or "templated-policy"`)
	}
}

// Grant gives a token what a method's rules bind for some claims. A rule binds nothing if the JWT lacks a claim
// that it names, or if its role or policy does not exist. It is an error if no rule binds anything.
func Grant(token *pb.Token, state *catalog.State, datacenter string, claims Claims) error {
	token.Grants = &pb.Grants{}
	granted := map[binding]bool{}
	for rule := range state.BindingRules() {
		if rule.AuthMethod != token.AuthMethod {
			continue
		}
		matches, err := filter.Compile[Claims](rule.Selector)
		if err != nil {
			return fmt.Errorf("binding rule %s: %w", rule.Id, err)
		}
		b, missing := claims.bind(rule)
		if !matches(claims) || missing != "" || granted[b] {
			continue
		}
		if err := b.validate(); err != nil {
			return refused("does not fit binding rule %s: %v", rule.Id, err)
		}
		if b.addTo(token, state, datacenter) {
			granted[b] = true
		}
	}
	if len(granted) == 0 {
		return refused("is valid, but no binding rule of auth method %q grants it anything", token.AuthMethod)
	}
	return nil
}

func (b binding) addTo(token *pb.Token, state *catalog.State, datacenter string) (added bool) {
	grants, ref := token.Grants, &pb.Reference{Name: b.name}
	switch {
	case b.kind == pb.BindType_BIND_SERVICE:
		grants.Services = append(grants.Services, &pb.Identity{Name: b.name})
	case b.kind == pb.BindType_BIND_NODE:
		grants.Nodes = append(grants.Nodes, &pb.Identity{Name: b.name, Datacenters: []string{datacenter}})
	case b.kind == pb.BindType_BIND_TEMPLATED_POLICY:
		grants.Templated = append(grants.Templated, &pb.TemplatedPolicy{Template: b.name, Name: b.variable})
	case b.kind == pb.BindType_BIND_POLICY && state.Policy(ref) != nil:
		grants.Policies = append(grants.Policies, ref)
	case b.kind == pb.BindType_BIND_ROLE && state.Role(ref) != nil:
		token.Roles = append(token.Roles, ref)
	default:
		return false
	}
	return true
}
