package httpapi

import (
	"strings"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

func (c *call) login() error {
	body, err := decode[api.ACLLogin](c)
	if err != nil {
		return err
	}
	if err := convert.Scope(body.Namespace, body.Partition, ""); err != nil {
		return err
	}
	if body.AuthMethod == "" || body.BearerToken == "" {
		return errkind.Invalidf("a login needs AuthMethod and BearerToken")
	}
	login := &pb.Login{AuthMethod: body.AuthMethod, BearerToken: strings.TrimSpace(body.BearerToken), Meta: body.Meta}
	reply, err := c.Servers.Write(c.ctx, &pb.WriteRequest{Write: &pb.WriteRequest_Login{Login: login}})
	if err != nil {
		return err
	}
	return replyFirst(c, reply.Records.GetTokens(), c.render.Token, errNoRecord)
}

// logout never takes the agent's default token, which a request without one would otherwise delete.
func (c *call) logout() error {
	if _, err := c.Servers.Write(c.ctx, &pb.WriteRequest{Token: c.secret, Write: &pb.WriteRequest_Logout{Logout: true}}); err != nil {
		return err
	}
	c.Tokens.Forget(c.secret)
	return c.reply(true)
}

func (c *call) putAuthMethod() error {
	body, err := decode[struct {
		api.ACLAuthMethod
		Config document.Node
	}](c)
	if err != nil {
		return err
	}
	if err := c.adoptID("Name", &body.Name); err != nil {
		return err
	}
	if c.subject == "" || body.Type != "" { // an update may leave the type out
		if err := convert.AuthMethodType(body.Type); err != nil {
			return err
		}
	}
	config, err := convert.JWTConfig(&body.Config)
	if err != nil {
		return err
	}
	method, err := convert.AuthMethod(&body.ACLAuthMethod, config)
	if err != nil {
		return err
	}
	records, err := c.writeACL(&pb.ACLWrite{Change: &pb.ACLChange{Change: &pb.ACLChange_AuthMethod{AuthMethod: method}}, Update: c.subject != ""})
	if err != nil {
		return err
	}
	return replyFirst(c, records.GetAuthMethods(), c.render.AuthMethod, errNoRecord)
}

func (c *call) readAuthMethod() error {
	records, err := c.readACL(&pb.ACLQuery{Kind: pb.ACLKind_AUTH_METHODS, Name: c.subject})
	if err != nil {
		return err
	}
	return replyFirst(c, records.AuthMethods, c.render.AuthMethod, c.noRecord("auth method"))
}

func (c *call) listAuthMethods() error {
	records, err := c.readACL(&pb.ACLQuery{Kind: pb.ACLKind_AUTH_METHODS})
	if err != nil {
		return err
	}
	list := make([]api.ACLAuthMethod, len(records.AuthMethods))
	for i, method := range records.AuthMethods {
		list[i] = c.render.AuthMethod(method)
		list[i].Config = nil
	}
	return c.reply(list)
}

func (c *call) deleteAuthMethod() error {
	return c.deleteACL(&pb.ACLChange{Change: &pb.ACLChange_DeleteAuthMethod{DeleteAuthMethod: c.subject}})
}

func (c *call) putBindingRule() error {
	body, err := decode[api.ACLBindingRule](c)
	if err != nil {
		return err
	}
	if err := c.adoptID("ID", &body.ID); err != nil {
		return err
	}
	rule, err := convert.BindingRule(body)
	if err != nil {
		return err
	}
	records, err := c.writeACL(&pb.ACLWrite{Change: &pb.ACLChange{Change: &pb.ACLChange_BindingRule{BindingRule: rule}}, Update: c.subject != ""})
	if err != nil {
		return err
	}
	return replyFirst(c, records.GetBindingRules(), c.render.BindingRule, errNoRecord)
}

func (c *call) readBindingRule() error {
	records, err := c.readACL(&pb.ACLQuery{Kind: pb.ACLKind_BINDING_RULES, Id: c.subject})
	if err != nil {
		return err
	}
	return replyFirst(c, records.BindingRules, c.render.BindingRule, c.noRecord("binding rule"))
}

func (c *call) listBindingRules() error {
	records, err := c.readACL(&pb.ACLQuery{Kind: pb.ACLKind_BINDING_RULES})
	if err != nil {
		return err
	}
	list := []api.ACLBindingRule{}
	for _, rule := range records.BindingRules {
		if c.wantsMethod(rule.AuthMethod) {
			list = append(list, c.render.BindingRule(rule))
		}
	}
	return c.reply(list)
}

// wantsMethod reports whether a listing is of that auth method, or of any.
func (c *call) wantsMethod(name string) bool {
	wanted := c.query.Get("authmethod")
	return wanted == "" || strings.EqualFold(wanted, name)
}

func (c *call) deleteBindingRule() error {
	return c.deleteACL(&pb.ACLChange{Change: &pb.ACLChange_DeleteBindingRule{DeleteBindingRule: c.subject}})
}
