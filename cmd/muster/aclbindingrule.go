package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func aclBindingRuleCommand() *cli.Command {
	method := func() cli.Flag { return textFlag("method", "the `NAME` of the auth method") }
	fields := func(more ...cli.Flag) []cli.Flag {
		return append(more, descriptionFlag(),
			textFlag("selector", "the `EXPRESSION` that a login's claims must match"),
			textFlag("bind-type", "the `KIND` of what it grants: service (the default), node, role, policy or templated-policy"),
			textFlag("bind-name", "the `NAME` of what it grants, which may hold ${value.CLAIM}"),
			listFlag("bind-vars", "a variable of the templated policy, as `name=VALUE`"))
	}
	return &cli.Command{
		Name:  "binding-rule",
		Usage: "Manage what logins are granted",
		Description: `Example:
  muster acl binding-rule create -method=ci -selector='value.branch == main' -bind-name='${value.project}'`,
		Commands: []*cli.Command{
			aclAction("create", "Create a binding rule", createBindingRule, fields(method())...),
			aclAction("delete", "Delete a binding rule", deleteBindingRule, idFlag()),
			aclAction("list", "List the binding rules", listBindingRules, method()),
			aclAction("read", "Read a binding rule", readBindingRule, idFlag()),
			aclAction("update", "Update a binding rule", updateBindingRule, fields(idFlag(), noMergeFlag())...),
		},
	}
}

func findBindingRule(ctx context.Context, cmd *cli.Command, acls api.ACL) (rule api.ACLBindingRule, err error) {
	if cmd.String("id") == "" {
		return rule, usageError(cmd, "give -id")
	}
	id, err := completeID(cmd.String("id"), func() ([]api.ACLLink, error) {
		rules, _, err := acls.BindingRules(ctx, "", api.Query{})
		return links(rules, func(r api.ACLBindingRule) api.ACLLink { return api.ACLLink{ID: r.ID} }), err
	})
	if err == nil {
		rule, _, err = acls.BindingRule(ctx, id, api.Query{})
	}
	return rule, err
}

// saveBindingRule lays the flags over a rule, stores it and prints it.
func saveBindingRule(ctx context.Context, cmd *cli.Command, rule api.ACLBindingRule,
	store func(context.Context, api.ACLBindingRule) (api.ACLBindingRule, error),
) (err error) {
	override(cmd, "description", &rule.Description)
	override(cmd, "selector", &rule.Selector)
	override(cmd, "bind-type", &rule.BindType)
	override(cmd, "bind-name", &rule.BindName)
	if cmd.IsSet("bind-vars") || rule.BindType != api.BindTemplatedPolicy {
		if rule.BindVars, err = readVariables("bind-vars", "=", cmd.StringSlice("bind-vars")); err != nil {
			return err
		}
	}
	if rule, err = store(ctx, rule); err != nil {
		return err
	}
	return printRecord(cmd, rule, bindingRuleLines)
}

func createBindingRule(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	if cmd.String("method") == "" || cmd.String("bind-name") == "" {
		return usageError(cmd, "give -method and -bind-name")
	}
	return saveBindingRule(ctx, cmd, api.ACLBindingRule{AuthMethod: cmd.String("method"), BindType: api.BindService}, acls.CreateBindingRule)
}

func updateBindingRule(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	rule, err := findBindingRule(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if cmd.Bool("no-merge") {
		rule = api.ACLBindingRule{ID: rule.ID, AuthMethod: rule.AuthMethod, BindType: api.BindService}
	}
	return saveBindingRule(ctx, cmd, rule, acls.UpdateBindingRule)
}

func readBindingRule(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	rule, err := findBindingRule(ctx, cmd, acls)
	if err != nil {
		return err
	}
	return printRecord(cmd, rule, bindingRuleLines)
}

func listBindingRules(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	rules, _, err := acls.BindingRules(ctx, cmd.String("method"), api.Query{})
	if err != nil {
		return err
	}
	return printRecords(cmd, rules, func(r api.ACLBindingRule, meta bool) []string {
		return append([]string{r.ID + ":"}, indented(bindingRuleLines(r, meta)[1:])...)
	})
}

func deleteBindingRule(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	rule, err := findBindingRule(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if err := acls.DeleteBindingRule(ctx, rule.ID); err != nil {
		return err
	}
	return say(cmd, "Binding rule %q deleted successfully", rule.ID)
}

func bindingRuleLines(r api.ACLBindingRule, meta bool) []string {
	lines := []string{
		labelled(labelWidth, "ID", r.ID), labelled(labelWidth, "AuthMethod", r.AuthMethod), labelled(labelWidth, "Description", r.Description),
		labelled(labelWidth, "BindType", r.BindType), labelled(labelWidth, "BindName", r.BindName),
	}
	if r.BindVars != nil {
		lines = append(lines, labelled(labelWidth, "BindVars", "name="+r.BindVars.Name))
	}
	lines = append(lines, labelled(labelWidth, "Selector", r.Selector))
	return append(lines, metaLines(meta, labelWidth, nil, r.CreateIndex, r.ModifyIndex)...)
}
