package convert

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// Token returns a token to create or update. The servers validate it and resolve its references.
func Token(t *api.ACLToken) (*pb.Token, error) {
	grants, err := grantsOf(t.Policies, t.ServiceIdentities, t.NodeIdentities, t.TemplatedPolicies)
	if err := cmp.Or(err, Scope(t.Namespace, t.Partition, "")); err != nil {
		return nil, err
	}
	expires := !t.ExpirationTime.IsZero()
	switch {
	case t.Rules != "":
		return nil, errkind.Invalidf("Rules: a token holds no rules of its own; put them in a policy and name it in Policies")
	case t.ExpirationTTL < 0 || time.Duration(t.ExpirationTTL) > MaxDuration:
		return nil, errkind.Invalidf("ExpirationTTL is %v; it must be positive, and at most ten years", t.ExpirationTTL)
	case expires && t.ExpirationTTL != 0:
		return nil, errkind.Invalidf("give ExpirationTTL or ExpirationTime, not both")
	case expires && (t.ExpirationTime.Unix() <= 0 || t.ExpirationTime.Year() > lastYear):
		return nil, errkind.Invalidf("ExpirationTime must be in the future, and no later than the year %d", lastYear)
	}
	token := &pb.Token{
		AccessorId: t.AccessorID, SecretId: t.SecretID, Description: t.Description,
		Grants: grants, Roles: mapSlice(t.Roles, reference), Local: t.Local, AuthMethod: t.AuthMethod,
	}
	if expires {
		token.ExpirationTime = t.ExpirationTime.UnixNano()
	}
	return token, nil
}

// lastYear is the last whole year that nanoseconds since 1970 can hold.
const lastYear = 2261

// Policy is like Token.
func Policy(p *api.ACLPolicy) (*pb.Policy, error) {
	if err := Scope(p.Namespace, p.Partition, ""); err != nil {
		return nil, err
	}
	return &pb.Policy{Id: p.ID, Name: p.Name, Description: p.Description, Rules: p.Rules, Datacenters: p.Datacenters}, nil
}

// Role is like Token.
func Role(r *api.ACLRole) (*pb.Role, error) {
	grants, err := grantsOf(r.Policies, r.ServiceIdentities, r.NodeIdentities, r.TemplatedPolicies)
	if err := cmp.Or(err, Scope(r.Namespace, r.Partition, "")); err != nil {
		return nil, err
	}
	return &pb.Role{Id: r.ID, Name: r.Name, Description: r.Description, Grants: grants}, nil
}

func grantsOf(policies []api.ACLLink, services []api.ACLServiceIdentity, nodes []api.ACLNodeIdentity, templated []api.ACLTemplatedPolicy) (*pb.Grants, error) {
	for _, node := range nodes {
		if node.Datacenter == "" {
			return nil, errkind.Invalidf("the node identity %.64q needs a Datacenter", node.NodeName)
		}
	}
	return &pb.Grants{
		Policies: mapSlice(policies, reference),
		Services: mapSlice(services, func(s api.ACLServiceIdentity) *pb.Identity {
			return &pb.Identity{Name: s.ServiceName, Datacenters: s.Datacenters}
		}),
		Nodes: mapSlice(nodes, func(n api.ACLNodeIdentity) *pb.Identity {
			return &pb.Identity{Name: n.NodeName, Datacenters: []string{n.Datacenter}}
		}),
		Templated: mapSlice(templated, func(t api.ACLTemplatedPolicy) *pb.TemplatedPolicy {
			return &pb.TemplatedPolicy{Template: t.TemplateName, Name: nameIn(t.TemplateVariables), Datacenters: t.Datacenters}
		}),
	}, nil
}

func reference(link api.ACLLink) *pb.Reference { return &pb.Reference{Id: link.ID, Name: link.Name} }

// Token renders a token.
func (r Renderer) Token(t *pb.Token) api.ACLToken {
	token := api.ACLToken{
		AccessorID: t.AccessorId, SecretID: t.SecretId, Description: t.Description, Local: t.Local,
		Policies: mapSlice(t.Grants.GetPolicies(), link), Roles: mapSlice(t.Roles, link),
		ServiceIdentities: mapSlice(t.Grants.GetServices(), serviceIdentity),
		NodeIdentities:    mapSlice(t.Grants.GetNodes(), nodeIdentity),
		TemplatedPolicies: mapSlice(t.Grants.GetTemplated(), templatedPolicy), AuthMethod: t.AuthMethod,
		CreateTime: moment(t.CreateTime), ExpirationTime: moment(t.ExpirationTime),
		CreateIndex: r.Index(t.CreateIndex), ModifyIndex: r.Index(t.ModifyIndex),
	}
	token.Hash = digest("%q %t %q %q %q %q%s", token.Description, token.Local, token.Policies, token.Roles,
		token.ServiceIdentities, token.NodeIdentities, templatedText(t.Grants))
	return token
}

// Policy renders a policy.
func (r Renderer) Policy(p *pb.Policy) api.ACLPolicy {
	return api.ACLPolicy{
		ID: p.Id, Name: p.Name, Description: p.Description, Rules: p.Rules, Datacenters: p.Datacenters,
		Hash:        digest("%q %q %q %q", p.Name, p.Description, p.Rules, p.Datacenters),
		CreateIndex: r.Index(p.CreateIndex), ModifyIndex: r.Index(p.ModifyIndex),
	}
}

// PolicySummary renders a policy as it is listed.
func (r Renderer) PolicySummary(record *pb.Policy) api.ACLPolicySummary {
	p := r.Policy(record)
	return api.ACLPolicySummary{
		ID: p.ID, Name: p.Name, Description: p.Description, Datacenters: p.Datacenters,
		Hash: p.Hash, CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex,
	}
}

// Role renders a role.
func (r Renderer) Role(record *pb.Role) api.ACLRole {
	role := api.ACLRole{
		ID: record.Id, Name: record.Name, Description: record.Description,
		Policies:          mapSlice(record.Grants.GetPolicies(), link),
		ServiceIdentities: mapSlice(record.Grants.GetServices(), serviceIdentity),
		NodeIdentities:    mapSlice(record.Grants.GetNodes(), nodeIdentity),
		TemplatedPolicies: mapSlice(record.Grants.GetTemplated(), templatedPolicy),
		CreateIndex:       r.Index(record.CreateIndex), ModifyIndex: r.Index(record.ModifyIndex),
	}
	role.Hash = digest("%q %q %q %q %q%s", role.Name, role.Description, role.Policies, role.ServiceIdentities, role.NodeIdentities, templatedText(record.Grants))
	return role
}

func link(ref *pb.Reference) api.ACLLink { return api.ACLLink{ID: ref.Id, Name: ref.Name} }

func serviceIdentity(i *pb.Identity) api.ACLServiceIdentity {
	return api.ACLServiceIdentity{ServiceName: i.Name, Datacenters: i.Datacenters}
}

func nodeIdentity(i *pb.Identity) api.ACLNodeIdentity {
	return api.ACLNodeIdentity{NodeName: i.Name, Datacenter: cmp.Or(i.Datacenters...)}
}

func templatedPolicy(t *pb.TemplatedPolicy) api.ACLTemplatedPolicy {
	return api.ACLTemplatedPolicy{TemplateName: t.Template, TemplateVariables: variablesOf(t.Name), Datacenters: t.Datacenters}
}

func templatedText(grants *pb.Grants) (text string) {
	for _, t := range grants.GetTemplated() {
		text += fmt.Sprintf(" %q %q %q", t.Template, t.Name, t.Datacenters)
	}
	return text
}

func nameIn(variables *api.ACLTemplateVariables) string {
	if variables == nil {
		return ""
	}
	return variables.Name
}

func variablesOf(name string) *api.ACLTemplateVariables {
	if name == "" {
		return nil
	}
	return &api.ACLTemplateVariables{Name: name}
}

// digest is the Hash of an ACL record, which changes with its content. It must cover no secret.
func digest(format string, fields ...any) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, format, fields...))
	return sum[:]
}
