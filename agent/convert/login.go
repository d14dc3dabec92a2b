package convert

import (
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// browserKeys are for Consul's type oidc. Its Go client sends them, empty, with every type.
var browserKeys = []string{
	"OIDCClientID", "OIDCClientSecret", "OIDCClientAssertion", "OIDCClientUsePKCE", "OIDCScopes", "OIDCACRValues",
	"AllowedRedirectURIs", "VerboseOIDCLogging",
}

// AuthMethodType refuses a type that Muster does not have. It comes first, since the keys of Config depend on it.
func AuthMethodType(kind string) error {
	if kind != api.AuthMethodJWT {
		return errkind.Invalidf(`Type %.40q is not supported; the one type is "jwt", which also takes the tokens of Kubernetes service accounts`, kind)
	}
	return nil
}

// JWTConfig reads the Config of an auth method.
func JWTConfig(given *document.Node) (*api.JWTConfig, error) {
	config := &api.JWTConfig{}
	aside, err := given.DecodeExcept(config, browserKeys)
	if err != nil {
		return nil, errkind.Invalidf("Config: %v", err)
	}
	for _, member := range aside {
		if holdsValue(*member.Node) {
			return nil, errkind.Invalidf("Config.%s is for logins through a browser, which Muster does not have; leave it out", member.Path)
		}
	}
	return config, nil
}

// AuthMethod is like Token.
func AuthMethod(m *api.ACLAuthMethod, c *api.JWTConfig) (*pb.AuthMethod, error) {
	if err := Scope(m.Namespace, m.Partition, ""); err != nil {
		return nil, err
	}
	return &pb.AuthMethod{
		Name: m.Name, DisplayName: m.DisplayName, Description: m.Description,
		MaxTokenTtl: int64(m.MaxTokenTTL), TokenLocality: m.TokenLocality, TokenNameFormat: m.TokenNameFormat,
		Jwt: &pb.JWTConfig{
			PublicKeys: c.JWTValidationPubKeys, JwksUrl: c.JWKSURL, JwksCa: c.JWKSCACert, DiscoveryUrl: c.OIDCDiscoveryURL, DiscoveryCa: c.OIDCDiscoveryCACert,
			Algorithms: c.JWTSupportedAlgs, Audiences: c.BoundAudiences, Issuer: c.BoundIssuer,
			ClaimMappings: c.ClaimMappings, ListClaimMappings: c.ListClaimMappings,
			ClockSkewLeeway: int64(c.ClockSkewLeeway), ExpirationLeeway: int64(c.ExpirationLeeway), NotBeforeLeeway: int64(c.NotBeforeLeeway),
		},
	}, nil
}

// AuthMethod renders an auth method.
func (r Renderer) AuthMethod(m *pb.AuthMethod) api.ACLAuthMethod {
	c := m.Jwt
	return api.ACLAuthMethod{
		Name: m.Name, Type: api.AuthMethodJWT, DisplayName: m.DisplayName, Description: m.Description,
		MaxTokenTTL: api.Duration(m.MaxTokenTtl), TokenLocality: m.TokenLocality, TokenNameFormat: m.TokenNameFormat,
		Config: &api.JWTConfig{
			JWTValidationPubKeys: c.PublicKeys, JWKSURL: c.JwksUrl, JWKSCACert: c.JwksCa, OIDCDiscoveryURL: c.DiscoveryUrl, OIDCDiscoveryCACert: c.DiscoveryCa,
			JWTSupportedAlgs: c.Algorithms, BoundAudiences: c.Audiences, BoundIssuer: c.Issuer,
			ClaimMappings: c.ClaimMappings, ListClaimMappings: c.ListClaimMappings,
			ClockSkewLeeway: api.Duration(c.ClockSkewLeeway), ExpirationLeeway: api.Duration(c.ExpirationLeeway), NotBeforeLeeway: api.Duration(c.NotBeforeLeeway),
		},
		CreateIndex: r.Index(m.CreateIndex), ModifyIndex: r.Index(m.ModifyIndex),
	}
}

var bindTypes = map[pb.BindType]string{
	pb.BindType_BIND_SERVICE: api.BindService, pb.BindType_BIND_NODE: api.BindNode, pb.BindType_BIND_ROLE: api.BindRole,
	pb.BindType_BIND_POLICY: api.BindPolicy, pb.BindType_BIND_TEMPLATED_POLICY: api.BindTemplatedPolicy,
}

// BindingRule is like Token.
func BindingRule(given *api.ACLBindingRule) (*pb.BindingRule, error) {
	rule := &pb.BindingRule{
		Id: given.ID, Description: given.Description, AuthMethod: given.AuthMethod, Selector: given.Selector,
		BindName: given.BindName, TemplateNameVariable: nameIn(given.BindVars),
	}
	for kind, word := range bindTypes {
		if word == given.BindType {
			rule.BindType = kind
		}
	}
	return rule, Scope(given.Namespace, given.Partition, "")
}

// BindingRule renders a binding rule.
func (r Renderer) BindingRule(rule *pb.BindingRule) api.ACLBindingRule {
	return api.ACLBindingRule{
		ID: rule.Id, Description: rule.Description, AuthMethod: rule.AuthMethod, Selector: rule.Selector,
		BindType: bindTypes[rule.BindType], BindName: rule.BindName, BindVars: variablesOf(rule.TemplateNameVariable),
		CreateIndex: r.Index(rule.CreateIndex), ModifyIndex: r.Index(rule.ModifyIndex),
	}
}
