package importer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
)

// aclImport knows, by its ID in Consul, how Muster refers to each policy and role that carried over.
type aclImport struct {
	*Importer
	consul api.ACL
	links  map[string]api.ACLLink
}

// ACLs copies policies and roles by name, and tokens by accessor. Consul's version replaces one that Muster has.
func (im *Importer) ACLs(ctx context.Context, consul *api.Client) error {
	policies, err := list(ctx, "Consul's policies", consul.ACL().Policies)
	if api.StatusCode(err) == http.StatusUnauthorized && strings.Contains(err.Error(), "ACL support disabled") {
		return nil
	} else if err != nil {
		return err
	}
	roles, rolesErr := list(ctx, "Consul's roles", consul.ACL().Roles)
	tokens, tokensErr := list(ctx, "Consul's tokens", consul.ACL().Tokens)
	if err := cmp.Or(rolesErr, tokensErr); err != nil {
		return err
	}
	a := aclImport{im, consul.ACL(), map[string]api.ACLLink{}}
	for _, policy := range policies {
		if err := a.policy(ctx, policy.ID); err != nil {
			return err
		}
	}
	for _, role := range roles {
		if err := a.role(ctx, role); err != nil {
			return err
		}
	}
	if err := a.authMethods(ctx); err != nil {
		return err
	}
	for _, token := range tokens {
		if err := a.token(ctx, token.AccessorID); err != nil {
			return err
		}
	}
	return nil
}

func (a aclImport) policy(ctx context.Context, id string) error {
	if acl.IsBuiltIn(id) {
		a.links[id] = api.ACLLink{ID: id}
		return nil
	}
	policy, err := fetch(ctx, "Consul's policy", id, a.consul.Policy)
	if err != nil {
		return err
	}
	obstacle := cmp.Or(errorOf(convert.Policy(&policy)), errorOf(acl.Parse(policy.Rules)))
	carried, err := a.carry(ctx, Item{Kind: "policy", Name: policy.Name}, obstacle, func(ctx context.Context, item *Item) error {
		old, _, err := a.muster.ACL().PolicyByName(ctx, policy.Name, api.Query{})
		policy.ID = old.ID
		if refused(err) {
			return errorOf(a.muster.ACL().CreatePolicy(ctx, policy))
		} else if err != nil {
			return err
		}
		stored, err := a.muster.ACL().UpdatePolicy(ctx, policy)
		item.Outcome = compare(old.Hash, stored.Hash)
		return err
	})
	if carried {
		a.links[id] = api.ACLLink{Name: policy.Name}
	}
	return err
}

func (a aclImport) role(ctx context.Context, role api.ACLRole) error {
	id := role.ID
	obstacle := a.relink("policy", role.Policies)
	if obstacle == nil {
		_, obstacle = convert.Role(&role)
	}
	carried, err := a.carry(ctx, Item{Kind: "role", Name: role.Name}, obstacle, func(ctx context.Context, item *Item) error {
		old, _, err := a.muster.ACL().RoleByName(ctx, role.Name, api.Query{})
		role.ID = old.ID
		if refused(err) {
			return errorOf(a.muster.ACL().CreateRole(ctx, role))
		} else if err != nil {
			return err
		}
		stored, err := a.muster.ACL().UpdateRole(ctx, role)
		item.Outcome = compare(old.Hash, stored.Hash)
		return err
	})
	if carried {
		a.links[id] = api.ACLLink{Name: role.Name}
	}
	return err
}

// prepareToken points a token at Muster's policies and roles, and returns why it cannot be carried over, if so.
func (a aclImport) prepareToken(token *api.ACLToken) error {
	if err := a.relink("policy", token.Policies); err != nil {
		return err
	}
	if err := a.relink("role", token.Roles); err != nil {
		return err
	}
	if _, err := convert.Token(token); err != nil {
		return err
	}
	return creatable(*token)
}

func (a aclImport) token(ctx context.Context, accessor string) error {
	if accessor == "" {
		a.skip("token", "(no accessor)", "Consul has not upgraded this legacy token yet")
		return nil
	}
	token, err := fetch(ctx, "Consul's token", accessor, a.consul.Token)
	if err != nil {
		return err
	}
	if token.SecretID == api.HiddenSecret {
		return errors.New("the token for Consul may not read secrets; use a management token")
	}
	obstacle := a.prepareToken(&token)
	return errorOf(a.carry(ctx, Item{Kind: "token", Name: accessor}, obstacle, func(ctx context.Context, item *Item) error {
		old, _, err := a.muster.ACL().Token(ctx, accessor, api.Query{})
		if refused(err) {
			return a.createToken(ctx, token, item)
		} else if err != nil {
			return err
		}
		stored, err := a.muster.ACL().UpdateToken(ctx, token)
		item.Outcome = compare(old.Hash, stored.Hash)
		return err
	}))
}

func (a aclImport) createToken(ctx context.Context, token api.ACLToken, item *Item) error {
	_, err := a.muster.ACL().CreateToken(ctx, token)
	if !refused(err) {
		return err
	}
	// Servers that share Consul's config files have made its management token already, under another accessor.
	holder, _, selfErr := a.muster.ACL().SelfToken(ctx, api.Query{Token: token.SecretID})
	if selfErr == nil && holder.SecretID == token.SecretID {
		item.Outcome, item.Detail, err = Kept, "its secret is that of Muster's token "+holder.AccessorID, nil
	}
	return err
}

// creatable foresees the servers' refusals, for a dry run.
func creatable(token api.ACLToken) error {
	if token.AuthMethod != "" {
		return fmt.Errorf("it is from a login through the AuthMethod %q; its holder must log in again", token.AuthMethod)
	}
	if token.AccessorID != api.AnonymousAccessorID && !catalog.IsUUID(catalog.Fold(token.SecretID)) {
		return errors.New("its secret is not a UUID; give its users a new token")
	}
	if left := time.Until(token.ExpirationTime); !token.ExpirationTime.IsZero() && (left < time.Minute || left > 24*time.Hour) {
		return fmt.Errorf("it expires in %v, and a new token must do so in 1m to 24h", left.Round(time.Second))
	}
	return nil
}

// relink rewrites links for Muster. None may be left out: it could hold a deny that the others override.
func (a aclImport) relink(kind string, links []api.ACLLink) error {
	for i, link := range links {
		renamed, carried := a.links[link.ID]
		if !carried {
			return fmt.Errorf("its %s %q does not carry over", kind, cmp.Or(link.Name, link.ID))
		}
		links[i] = renamed
	}
	return nil
}

func compare(before, after []byte) Outcome {
	if bytes.Equal(before, after) {
		return Kept
	}
	return Updated
}
