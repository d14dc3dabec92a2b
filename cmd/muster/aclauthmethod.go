package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
)

const methodLabelWidth = 15

func aclAuthMethodCommand() *cli.Command {
	fields := func(more ...cli.Flag) []cli.Flag {
		return append(more, nameFlag(), descriptionFlag(), textFlag("display-name", "a `NAME` for people"),
			textFlag("config", "its `CONFIG` in JSON or HCL; @FILE reads a file, and - standard input"),
			&cli.DurationFlag{Name: "max-token-ttl", Usage: "how long its tokens work, from 1m to 24h", DefaultText: "until they log out"},
			textFlag("token-locality", "whether its tokens are `local` or global"))
	}
	return &cli.Command{
		Name:  "auth-method",
		Usage: "Manage which JWTs may be exchanged for a token",
		Description: `Deleting a method deletes its binding rules and its tokens.

Example:
  muster acl auth-method create -type=jwt -name=ci -max-token-ttl=1h -config=@ci.json`,
		Commands: []*cli.Command{
			aclAction("create", "Create an auth method", createAuthMethod, fields(textFlag("type", "its `TYPE`, which must be jwt"))...),
			aclAction("delete", "Delete an auth method", deleteAuthMethod, nameFlag()),
			aclAction("list", "List the auth methods", listAuthMethods),
			aclAction("read", "Read an auth method", readAuthMethod, nameFlag()),
			aclAction("update", "Update an auth method", updateAuthMethod, fields(noMergeFlag())...),
		},
	}
}

func findAuthMethod(ctx context.Context, cmd *cli.Command, acls api.ACL) (api.ACLAuthMethod, error) {
	if cmd.String("name") == "" {
		return api.ACLAuthMethod{}, usageError(cmd, "give -name")
	}
	method, _, err := acls.AuthMethod(ctx, cmd.String("name"), api.Query{})
	return method, err
}

// saveAuthMethod lays the flags over a method, stores it and prints it.
func saveAuthMethod(ctx context.Context, cmd *cli.Command, acls api.ACL, method api.ACLAuthMethod) (err error) {
	override(cmd, "description", &method.Description)
	override(cmd, "display-name", &method.DisplayName)
	override(cmd, "token-locality", &method.TokenLocality)
	if cmd.IsSet("max-token-ttl") {
		method.MaxTokenTTL = api.Duration(cmd.Duration("max-token-ttl"))
	}
	if cmd.IsSet("config") {
		if method.Config, err = readJWTConfig(cmd); err != nil {
			return err
		}
	}
	if method.Config == nil {
		return usageError(cmd, "give -config")
	}
	if method, err = acls.PutAuthMethod(ctx, method); err != nil {
		return err
	}
	return printAuthMethod(cmd, method)
}

func readJWTConfig(cmd *cli.Command) (*api.JWTConfig, error) {
	text, err := readValue(cmd, "config")
	if err != nil {
		return nil, err
	}
	root, err := document.Parse([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("-config: %w", err)
	}
	return convert.JWTConfig(root)
}

func createAuthMethod(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	if cmd.String("name") == "" || cmd.String("type") == "" {
		return usageError(cmd, "give -name and -type")
	}
	if err := convert.AuthMethodType(cmd.String("type")); err != nil {
		return err
	}
	return saveAuthMethod(ctx, cmd, acls, api.ACLAuthMethod{Name: cmd.String("name"), Type: cmd.String("type")})
}

func updateAuthMethod(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	method, err := findAuthMethod(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if cmd.Bool("no-merge") {
		method = api.ACLAuthMethod{Name: method.Name, Type: method.Type}
	}
	return saveAuthMethod(ctx, cmd, acls, method)
}

func readAuthMethod(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	method, err := findAuthMethod(ctx, cmd, acls)
	if err != nil {
		return err
	}
	return printAuthMethod(cmd, method)
}

func listAuthMethods(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	methods, _, err := acls.AuthMethods(ctx, api.Query{})
	if err != nil {
		return err
	}
	return printRecords(cmd, methods, func(m api.ACLAuthMethod, meta bool) []string {
		return append([]string{m.Name + ":"}, indented(authMethodLines(m, meta)[1:])...)
	})
}

func deleteAuthMethod(ctx context.Context, cmd *cli.Command, acls api.ACL) error {
	method, err := findAuthMethod(ctx, cmd, acls)
	if err != nil {
		return err
	}
	if err := acls.DeleteAuthMethod(ctx, method.Name); err != nil {
		return err
	}
	return say(cmd, "Auth method %q deleted successfully", method.Name)
}

func printAuthMethod(cmd *cli.Command, method api.ACLAuthMethod) error {
	config, err := json.MarshalIndent(method.Config, "", "  ")
	if err != nil {
		return err
	}
	return printRecord(cmd, method, func(m api.ACLAuthMethod, meta bool) []string {
		return slices.Concat(authMethodLines(m, meta), []string{"Config:"}, strings.Split(string(config), "\n"))
	})
}

func authMethodLines(m api.ACLAuthMethod, meta bool) []string {
	lines := []string{labelled(methodLabelWidth, "Name", m.Name), labelled(methodLabelWidth, "Type", m.Type)}
	if m.DisplayName != "" {
		lines = append(lines, labelled(methodLabelWidth, "DisplayName", m.DisplayName))
	}
	lines = append(lines, labelled(methodLabelWidth, "Description", m.Description))
	if m.MaxTokenTTL != 0 {
		lines = append(lines, labelled(methodLabelWidth, "MaxTokenTTL", m.MaxTokenTTL.String()))
	}
	if m.TokenLocality != "" {
		lines = append(lines, labelled(methodLabelWidth, "TokenLocality", m.TokenLocality))
	}
	return append(lines, metaLines(meta, methodLabelWidth, nil, m.CreateIndex, m.ModifyIndex)...)
}
