package main

import (
	"context"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

func aclTokenCommand() *cli.Command {
	accessor := func() cli.Flag {
		return &cli.StringFlag{Name: "accessor-id", Aliases: []string{"id"}, Usage: "its accessor `ID`, a start of it that is unique, or anonymous"}
	}
	create := append(tokenGrantFlags("", "to grant"), descriptionFlag(), varFlag(),
		textFlag("accessor", "the `UUID` to use as its accessor ID"),
		textFlag("secret", "the `UUID` to use as its secret"),
		&cli.BoolFlag{Name: "local", Usage: "mark it as local to this datacenter"},
		&cli.DurationFlag{Name: "expires-ttl", Usage: "how long it works, from 1m to 24h", DefaultText: "for ever"})
	update := slices.Concat([]cli.Flag{accessor(), descriptionFlag(), varFlag()}, tokenGrantFlags("", "to grant instead"), tokenGrantFlags("append-", "to add"))
	for _, flag := range update {
		if text, ok := flag.(*cli.StringFlag); ok && strings.HasPrefix(text.Name, "templated-policy") {
			text.Aliases = []string{"replace-" + text.Name} // Consul's name for it here
		}
	}
	for _, kind := range []string{"policies", "roles", "service-identities", "node-identities"} {
		update = append(update, &cli.BoolFlag{Name: "merge-" + kind, Usage: "keep the " + kind + " that it has"})
	}
	return &cli.Command{
		Name:  "token",
		Usage: "Manage tokens",
		Description: `An update replaces each kind of grant that it names, and keeps the other kinds.
The -append flags add to a kind.

Examples:
  muster acl token create -description=web -service-identity=web
  muster acl token update -accessor-id=anonymous -append-policy-name=readers
  muster acl token read -self`,
		Commands: []*cli.Command{
			aclAction("clone", "Clone a token", cloneToken, accessor(), descriptionFlag()),
			aclAction("create", "Create a token", createToken, create...),
			aclAction("delete", "Delete a token", deleteToken, accessor()),
			aclAction("list", "List the tokens", listTokens),
			aclAction("read", "Read a token", readToken, accessor(),
				&cli.BoolFlag{Name: "self", Usage: "read the token that the command runs with"},
				&cli.BoolFlag{Name: "expanded", Usage: "show its rules too, by where each comes from"}),
			aclAction("update", "Update a token", updateToken, update...),
		},
	}
}

func tokenLinks(ctx context.Context, acls api.ACL) func() ([]api.ACLLink, error) {
	return func() ([]api.ACLLink, error) {
		tokens, _, err := acls.Tokens(ctx, api.Query{})
		return links(tokens, func(t api.ACLToken) api.ACLLink { return api.ACLLink{ID: t.AccessorID} }), err
	}
}

func findToken(ctx context.Context, cmd *cli.Command, acls api.ACL) (token api.ACLToken, err error) {
	id := cmd.String("accessor-id")
	switch id {
	case "":
		return token, usageError(cmd, "give -accessor-id")
	case api.AnonymousSecretID:
		id = api.AnonymousAccessorID
	}
	id, err = completeID(id, tokenLinks(ctx, acls))
	if err == nil {
		token, _, err = acls.Token(ctx, id, api.Query{})
	}
	return token, err
}

func createToken(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	given, err := readGrants(ctx, cmd, acls, "")
	if err != nil {
		return err
	}
	if len(given.policies)+len(given.roles)+len(given.services)+len(given.nodes)+len(given.templated) == 0 {
		return usageError(cmd, "give it a policy, a role, a templated policy, a service identity or a node identity")
	}
	token, err := acls.CreateToken(ctx, api.ACLToken{
		AccessorID: cmd.String("accessor"), SecretID: cmd.String("secret"), Description: cmd.String("description"),
		Local: cmd.Bool("local"), ExpirationTTL: api.Duration(cmd.Duration("expires-ttl")),
		Policies: given.policies, Roles: given.roles, ServiceIdentities: given.services, NodeIdentities: given.nodes, TemplatedPolicies: given.templated,
	})
	if err != nil {
		return err
	}
	return printRecord(cmd, token, tokenLines)
}

func updateToken(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	given, err := readGrants(ctx, cmd, acls, "")
	if err != nil {
		return err
	}
	added, err := readGrants(ctx, cmd, acls, "append-")
	if err != nil {
		return err
	}
	token, err := findToken(ctx, cmd, acls)
	if err != nil {
		return err
	}
	override(cmd, "description", &token.Description)
	token.SecretID = "" // it cannot change, and a caller who may only read was not shown it
	token.Policies = append(replaced(token.Policies, given.policies, cmd.Bool("merge-policies")), added.policies...)
	token.Roles = append(replaced(token.Roles, given.roles, cmd.Bool("merge-roles")), added.roles...)
	token.ServiceIdentities = mergeServices(replaced(token.ServiceIdentities, given.services, cmd.Bool("merge-service-identities")), added.services)
	token.NodeIdentities = mergeNodes(replaced(token.NodeIdentities, given.nodes, cmd.Bool("merge-node-identities")), added.nodes)
	token.TemplatedPolicies = mergeTemplated(replaced(token.TemplatedPolicies, given.templated, false), added.templated)
	if token, err = acls.UpdateToken(ctx, token); err != nil {
		return err
	}
	return printRecord(cmd, token, tokenLines)
}

func replaced[T any](held, given []T, merge bool) []T {
	if merge || len(given) == 0 {
		return append(held, given...)
	}
	return given
}

func readToken(ctx context.Context, cmd *cli.Command, acls api.ACL) (err error) {
	var token api.ACLToken
	switch {
	case cmd.Bool("self") == cmd.IsSet("accessor-id"):
		err = usageError(cmd, "give either -accessor-id or -self")
	case cmd.Bool("self"):
		token, _, err = acls.SelfToken(ctx, api.Query{})
	default:
		token, err = findToken(ctx, cmd, acls)
	}
	if err != nil {
		return err
	}
	if !cmd.Bool("expanded") {
		return printRecord(cmd, token, tokenLines)
	}
	expanded, _, err := acls.ExpandedToken(ctx, token.AccessorID, api.Query{})
	if err != nil {
		return err
	}
	return printRecord(cmd, expanded, expandedTokenLines)
}

func cloneToken(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	token, err := findToken(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if token, err = acls.CloneToken(ctx, token.AccessorID, cmd.String("description")); err != nil {
		return err
	}
	return printRecord(cmd, token, tokenLines)
}

func listTokens(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	tokens, _, err := acls.Tokens(ctx, api.Query{})
	if err != nil {
		return err
	}
	return printRecords(cmd, tokens, func(token api.ACLToken, meta bool) []string { return append(tokenLines(token, meta), "") })
}

func deleteToken(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	token, err := findToken(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if err := acls.DeleteToken(ctx, token.AccessorID); err != nil {
		return err
	}
	return say(cmd, "Token %q deleted successfully", token.AccessorID)
}
