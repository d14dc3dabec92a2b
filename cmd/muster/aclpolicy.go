package main

import (
	"cmp"
	"context"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func aclPolicyCommand() *cli.Command {
	fields := func(more ...cli.Flag) []cli.Flag {
		return append(more, nameFlag(), descriptionFlag(),
			textFlag("rules", "the `RULES` in HCL or JSON; @FILE reads a file, and - standard input"),
			listFlag("valid-datacenter", "a `DATACENTER` that the policy is limited to"))
	}
	return &cli.Command{
		Name:  "policy",
		Usage: "Manage named sets of rules",
		Description: `Examples:
  muster acl policy create -name=readers -rules=@readers.hcl
  muster acl policy read -name=readers`,
		Commands: []*cli.Command{
			aclAction("create", "Create a policy", createPolicy, fields(
				textFlag("from-token", "take the rules from the token with this accessor `ID`; @FILE reads a file, and - standard input"),
				&cli.BoolFlag{Name: "token-secret", Usage: "-from-token is the token's secret"})...),
			aclAction("delete", "Delete a policy", deletePolicy, idFlag(), nameFlag()),
			aclAction("list", "List the policies", listPolicies),
			aclAction("read", "Read a policy", readPolicy, idFlag(), nameFlag()),
			aclAction("update", "Update a policy", updatePolicy, fields(idFlag(), noMergeFlag())...),
		},
	}
}

func policyLinks(ctx context.Context, acls api.ACL) func() ([]api.ACLLink, error) {
	return func() ([]api.ACLLink, error) {
		policies, _, err := acls.Policies(ctx, api.Query{})
		return links(policies, func(p api.ACLPolicySummary) api.ACLLink { return api.ACLLink{ID: p.ID, Name: p.Name} }), err
	}
}

func findPolicy(ctx context.Context, cmd *cli.Command, acls api.ACL) (api.ACLPolicy, error) {
	id, err := findID(cmd, policyLinks(ctx, acls))
	if err != nil {
		return api.ACLPolicy{}, err
	}
	policy, _, err := acls.Policy(ctx, id, api.Query{})
	return policy, err
}

// savePolicy lays the flags over a policy, stores it and prints it.
func savePolicy(ctx context.Context, cmd *cli.Command, policy api.ACLPolicy, store func(context.Context, api.ACLPolicy) (api.ACLPolicy, error)) (err error) {
	policy.Name = cmp.Or(cmd.String("name"), policy.Name)
	override(cmd, "description", &policy.Description)
	if cmd.IsSet("rules") {
		if policy.Rules, err = readValue(cmd, "rules"); err != nil {
			return err
		}
	}
	if cmd.IsSet("valid-datacenter") {
		policy.Datacenters = cmd.StringSlice("valid-datacenter")
	}
	if policy, err = store(ctx, policy); err != nil {
		return err
	}
	return printRecord(cmd, policy, policyLines)
}

func createPolicy(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	if cmd.String("name") == "" {
		return usageError(cmd, "give -name")
	}
	if !cmd.IsSet("from-token") {
		return savePolicy(ctx, cmd, api.ACLPolicy{}, acls.CreatePolicy)
	}
	if cmd.IsSet("rules") {
		return usageError(cmd, "give -rules or -from-token, not both")
	}
	rules, err := rulesFromToken(ctx, cmd, acls)
	if err != nil {
		return err
	}
	return savePolicy(ctx, cmd, api.ACLPolicy{Rules: rules}, acls.CreatePolicy)
}

func updatePolicy(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	policy, err := findPolicy(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if cmd.Bool("no-merge") {
		policy = api.ACLPolicy{ID: policy.ID, Name: policy.Name}
	}
	return savePolicy(ctx, cmd, policy, acls.UpdatePolicy)
}

func readPolicy(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	policy, err := findPolicy(ctx, cmd, acls)
	if err != nil {
		return err
	}
	return printRecord(cmd, policy, policyLines)
}

func listPolicies(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	policies, _, err := acls.Policies(ctx, api.Query{})
	if err != nil {
		return err
	}
	return printRecords(cmd, policies, listedPolicyLines)
}

func deletePolicy(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	policy, err := findPolicy(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if err := acls.DeletePolicy(ctx, policy.ID); err != nil {
		return err
	}
	return say(cmd, "Policy %q deleted successfully", policy.ID)
}
