package importer

import (
	"context"
	"reflect"
	"slices"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
)

// authMethods copies each auth method by name, and adds those of its binding rules that Muster lacks.
func (a aclImport) authMethods(ctx context.Context) error {
	methods, err := list(ctx, "Consul's auth methods", a.consul.AuthMethods)
	if err != nil {
		return err
	}
	for _, listed := range methods {
		if err := convert.AuthMethodType(listed.Type); err != nil {
			a.skip("auth method", listed.Name, err.Error())
			continue
		}
		if err := a.authMethod(ctx, listed.Name); err != nil {
			return err
		}
	}
	return nil
}

func (a aclImport) authMethod(ctx context.Context, name string) error {
	method, err := fetch(ctx, "Consul's auth method", name, a.consul.AuthMethod)
	if err != nil {
		return err
	}
	carried, err := a.carry(ctx, Item{Kind: "auth method", Name: name}, nil, func(ctx context.Context, item *Item) error {
		old, _, err := a.muster.ACL().AuthMethod(ctx, name, api.Query{})
		if err != nil && !refused(err) {
			return err
		}
		stored, err := a.muster.ACL().PutAuthMethod(ctx, method)
		stored.ModifyIndex = old.ModifyIndex
		if reflect.DeepEqual(stored, old) {
			item.Outcome = Kept
		} else if old.Name != "" {
			item.Outcome = Updated
		}
		return err
	})
	if !carried || err != nil {
		return err
	}
	rules, err := fetch(ctx, "Consul's binding rules of", name, a.consul.BindingRules)
	for i := 0; err == nil && i < len(rules); i++ {
		err = a.bindingRule(ctx, rules[i])
	}
	return err
}

func (a aclImport) bindingRule(ctx context.Context, rule api.ACLBindingRule) error {
	same := func(other api.ACLBindingRule) bool {
		return other.Selector == rule.Selector && other.BindType == rule.BindType && other.BindName == rule.BindName && reflect.DeepEqual(other.BindVars, rule.BindVars)
	}
	return errorOf(a.carry(ctx, Item{Kind: "binding rule", Name: rule.ID}, nil, func(ctx context.Context, item *Item) error {
		held, _, err := a.muster.ACL().BindingRules(ctx, rule.AuthMethod, api.Query{})
		if err != nil || slices.ContainsFunc(held, same) {
			item.Outcome = Kept
			return err
		}
		rule.ID = ""
		return errorOf(a.muster.ACL().CreateBindingRule(ctx, rule))
	}))
}
