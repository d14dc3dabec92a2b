package main

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

// The labels and their widths are Consul's, since scripts cut these lines.
const tokenLabelWidth, labelWidth = 18, 14

func printRecord[T any](cmd *cli.Command, record T, lines func(record T, meta bool) []string) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, record)
	}
	return printLines(cmd, lines(record, cmd.Bool("meta")))
}

func printRecords[T any](cmd *cli.Command, records []T, lines func(record T, meta bool) []string) error {
	return printRecord(cmd, records, func(records []T, meta bool) (all []string) {
		for _, record := range records {
			all = append(all, lines(record, meta)...)
		}
		return all
	})
}

func labelled(width int, label, value string) string {
	return fmt.Sprintf("%-*s%s", width, label+":", value)
}

func metaLines(meta bool, width int, hash []byte, created, modified uint64) []string {
	if !meta {
		return nil
	}
	lines := []string{labelled(width, "Create Index", strconv.FormatUint(created, 10)), labelled(width, "Modify Index", strconv.FormatUint(modified, 10))}
	if hash == nil {
		return lines
	}
	return slices.Insert(lines, 0, labelled(width, "Hash", hex.EncodeToString(hash)))
}

func indented(lines []string) []string {
	for i := range lines {
		lines[i] = "   " + lines[i]
	}
	return lines
}

func section[T any](title string, items []T, describe func(T) string) (lines []string) {
	if len(items) == 0 {
		return nil
	}
	for _, item := range items {
		lines = append(lines, describe(item))
	}
	return append([]string{title + ":"}, indented(lines)...)
}

func (g grants) lines() []string {
	link := func(l api.ACLLink) string { return l.ID + " - " + l.Name }
	return slices.Concat(
		section("Policies", g.policies, link), section("Roles", g.roles, link),
		section("Service Identities", g.services, func(s api.ACLServiceIdentity) string {
			return fmt.Sprintf("%s (Datacenters: %s)", s.ServiceName, cmp.Or(strings.Join(s.Datacenters, ", "), "all"))
		}),
		section("Node Identities", g.nodes, func(n api.ACLNodeIdentity) string {
			return fmt.Sprintf("%s (Datacenter: %s)", n.NodeName, n.Datacenter)
		}),
		section("Templated Policies", g.templated, func(t api.ACLTemplatedPolicy) string {
			name := t.TemplateName
			if t.TemplateVariables != nil {
				name += " for " + t.TemplateVariables.Name
			}
			return fmt.Sprintf("%s (Datacenters: %s)", name, cmp.Or(strings.Join(t.Datacenters, ", "), "all"))
		}))
}

func tokenLines(t api.ACLToken, meta bool) []string {
	lines := []string{
		labelled(tokenLabelWidth, "AccessorID", t.AccessorID), labelled(tokenLabelWidth, "SecretID", t.SecretID),
		labelled(tokenLabelWidth, "Description", t.Description), labelled(tokenLabelWidth, "Local", strconv.FormatBool(t.Local)),
		labelled(tokenLabelWidth, "Create Time", t.CreateTime.String()),
	}
	if t.AuthMethod != "" {
		lines = append(lines, labelled(tokenLabelWidth, "Auth Method", t.AuthMethod))
	}
	if !t.ExpirationTime.IsZero() {
		lines = append(lines, labelled(tokenLabelWidth, "Expiration Time", t.ExpirationTime.String()))
	}
	return slices.Concat(lines, metaLines(meta, tokenLabelWidth, t.Hash, t.CreateIndex, t.ModifyIndex),
		grantsOfToken(t).lines())
}

func ruleLines(rules string) []string {
	// Tabs and carriage returns would be printed as escapes.
	return strings.Split(strings.NewReplacer("\t", "  ", "\r\n", "\n").Replace(rules), "\n")
}

func policyLines(p api.ACLPolicy, meta bool) []string {
	return slices.Concat([]string{
		labelled(labelWidth, "ID", p.ID), labelled(labelWidth, "Name", p.Name), labelled(labelWidth, "Description", p.Description),
		labelled(labelWidth, "Datacenters", strings.Join(p.Datacenters, ", ")),
	}, metaLines(meta, labelWidth, p.Hash, p.CreateIndex, p.ModifyIndex), []string{"Rules:"}, ruleLines(p.Rules))
}

func listedPolicyLines(p api.ACLPolicySummary, meta bool) []string {
	return append([]string{p.Name + ":"}, indented(append([]string{
		labelled(labelWidth, "ID", p.ID), labelled(labelWidth, "Description", p.Description),
		labelled(labelWidth, "Datacenters", strings.Join(p.Datacenters, ", ")),
	}, metaLines(meta, labelWidth, p.Hash, p.CreateIndex, p.ModifyIndex)...))...)
}

func roleLines(r api.ACLRole, meta bool) []string {
	return slices.Concat(
		[]string{labelled(labelWidth, "ID", r.ID), labelled(labelWidth, "Name", r.Name), labelled(labelWidth, "Description", r.Description)},
		metaLines(meta, labelWidth, r.Hash, r.CreateIndex, r.ModifyIndex), grantsOfRole(r).lines())
}

// listedRoleLines moves the name up, into a heading.
func listedRoleLines(r api.ACLRole, meta bool) []string {
	return append([]string{r.Name + ":"}, indented(slices.Delete(roleLines(r, meta), 1, 2))...)
}
