package main

import (
	"cmp"
	"context"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func aclRoleCommand() *cli.Command {
	fields := func(more ...cli.Flag) []cli.Flag {
		return append(append(more, nameFlag(), descriptionFlag(), varFlag()), grantFlags("", "to grant")...)
	}
	return &cli.Command{
		Name:  "role",
		Usage: "Manage sets of policies and identities that tokens share",
		Description: `An update adds to what the role grants, unless -no-merge is given.

Example:
  muster acl role create -name=frontend -policy-name=readers -service-identity=web`,
		Commands: []*cli.Command{
			aclAction("create", "Create a role", createRole, fields()...),
			aclAction("delete", "Delete a role", deleteRole, idFlag(), nameFlag()),
			aclAction("list", "List the roles", listRoles),
			aclAction("read", "Read a role", readRole, idFlag(), nameFlag()),
			aclAction("update", "Update a role", updateRole, fields(idFlag(), noMergeFlag())...),
		},
	}
}

func roleLinks(ctx context.Context, acls api.ACL) func() ([]api.ACLLink, error) {
	return func() ([]api.ACLLink, error) {
		roles, _, err := acls.Roles(ctx, api.Query{})
		return links(roles, func(r api.ACLRole) api.ACLLink { return api.ACLLink{ID: r.ID, Name: r.Name} }), err
	}
}

func findRole(ctx context.Context, cmd *cli.Command, acls api.ACL) (api.ACLRole, error) {
	id, err := findID(cmd, roleLinks(ctx, acls))
	if err != nil {
		return api.ACLRole{}, err
	}
	role, _, err := acls.Role(ctx, id, api.Query{})
	return role, err
}

// saveRole adds the flags to a role, stores it and prints it.
func saveRole(ctx context.Context, cmd *cli.Command, acls api.ACL, role api.ACLRole, store func(context.Context, api.ACLRole) (api.ACLRole, error)) error {
	given, err := readGrants(ctx, cmd, acls, "")
	if err != nil {
		return err
	}
	role.Name = cmp.Or(cmd.String("name"), role.Name)
	override(cmd, "description", &role.Description)
	role.Policies = append(role.Policies, given.policies...)
	role.ServiceIdentities = mergeServices(role.ServiceIdentities, given.services)
	role.NodeIdentities = mergeNodes(role.NodeIdentities, given.nodes)
	role.TemplatedPolicies = mergeTemplated(role.TemplatedPolicies, given.templated)
	if role, err = store(ctx, role); err != nil {
		return err
	}
	return printRecord(cmd, role, roleLines)
}

func createRole(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	if cmd.String("name") == "" {
		return usageError(cmd, "give -name")
	}
	return saveRole(ctx, cmd, acls, api.ACLRole{}, acls.CreateRole)
}

func updateRole(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	role, err := findRole(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if cmd.Bool("no-merge") {
		role = api.ACLRole{ID: role.ID, Name: role.Name}
	}
	return saveRole(ctx, cmd, acls, role, acls.UpdateRole)
}

func readRole(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	role, err := findRole(ctx, cmd, acls)
	if err != nil {
		return err
	}
	return printRecord(cmd, role, roleLines)
}

func listRoles(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	roles, _, err := acls.Roles(ctx, api.Query{})
	if err != nil {
		return err
	}
	return printRecords(cmd, roles, listedRoleLines)
}

func deleteRole(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	role, err := findRole(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if err := acls.DeleteRole(ctx, role.ID); err != nil {
		return err
	}
	return say(cmd, "Role %q deleted successfully", role.ID)
}
