package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
)

func aclTemplateCommand() *cli.Command {
	return &cli.Command{
		Name:  "templated-policy",
		Usage: "Show the built-in policies that take a name",
		Description: `Examples:
  muster acl templated-policy preview -name=builtin/service -var=name:web
  muster acl token create -templated-policy=builtin/service -var=name:web`,
		Commands: []*cli.Command{
			aclAction("list", "List the templated policies", listTemplates),
			aclAction("preview", "Preview a templated policy", previewTemplate, nameFlag(), varFlag()),
			aclAction("read", "Read a templated policy", readTemplate, nameFlag()),
		},
	}
}

func varFlag() cli.Flag {
	return listFlag("var", "a variable of the templated policy, as `name:VALUE`")
}

// readVariables gives nil for none.
func readVariables(flag, separator string, pairs []string) (variables *api.ACLTemplateVariables, _ error) {
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, separator)
		if !found || !strings.EqualFold(key, "name") || variables != nil {
			return nil, fmt.Errorf("-%s %q must have the form name%sVALUE, and be given once", flag, pair, separator)
		}
		variables = &api.ACLTemplateVariables{Name: value}
	}
	return variables, nil
}

func readTemplated(cmd *cli.Command, prefix string) (templated []api.ACLTemplatedPolicy, _ error) {
	if name := cmd.String(prefix + "templated-policy"); name != "" {
		variables, err := readVariables("var", ":", cmd.StringSlice("var"))
		if err != nil {
			return nil, err
		}
		templated = append(templated, api.ACLTemplatedPolicy{TemplateName: name, TemplateVariables: variables})
	}
	if path := cmd.String(prefix + "templated-policy-file"); path != "" {
		fromFile, err := readTemplatedFile(cmd, path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		templated = append(templated, fromFile...)
	}
	return templated, nil
}

// readTemplatedFile reads blocks such as: TemplatedPolicy "builtin/service" { Name = "web" }
func readTemplatedFile(cmd *cli.Command, path string) (templated []api.ACLTemplatedPolicy, _ error) {
	text, err := readInput(cmd, path)
	if err != nil {
		return nil, err
	}
	root, err := document.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	var file struct {
		TemplatedPolicy map[string][]api.ACLTemplateVariables
	}
	if err := root.Decode(&file); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(file.TemplatedPolicy)) {
		for _, variables := range file.TemplatedPolicy[name] {
			templated = append(templated, api.ACLTemplatedPolicy{TemplateName: name, TemplateVariables: &variables})
		}
	}
	return templated, nil
}

func mergeTemplated(held, given []api.ACLTemplatedPolicy) []api.ACLTemplatedPolicy {
	return append(slices.DeleteFunc(held, func(old api.ACLTemplatedPolicy) bool {
		return slices.ContainsFunc(given, func(t api.ACLTemplatedPolicy) bool { return reflect.DeepEqual(t, old) })
	}), given...)
}

func listTemplates(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	templates, err := acls.Templates(ctx, api.Query{})
	if err != nil {
		return err
	}
	return printRecord(cmd, templates, func(templates map[string]api.ACLTemplate, _ bool) []string {
		return slices.Sorted(maps.Keys(templates))
	})
}

func readTemplate(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	if cmd.String("name") == "" {
		return usageError(cmd, "give -name")
	}
	template, err := acls.Template(ctx, cmd.String("name"), api.Query{})
	if err != nil {
		return err
	}
	return printRecord(cmd, template, func(t api.ACLTemplate, _ bool) []string {
		heading := []string{labelled(labelWidth, "Name", t.TemplateName), labelled(labelWidth, "Description", t.Description), "Template:"}
		return append(heading, ruleLines(t.Template)...)
	})
}

func previewTemplate(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	if cmd.String("name") == "" {
		return usageError(cmd, "give -name")
	}
	variables, err := readVariables("var", ":", cmd.StringSlice("var"))
	if err != nil {
		return err
	}
	policy, err := acls.PreviewTemplate(ctx, cmd.String("name"), *cmp.Or(variables, &api.ACLTemplateVariables{}))
	if err != nil {
		return err
	}
	return printRecord(cmd, policy, policyLines)
}
