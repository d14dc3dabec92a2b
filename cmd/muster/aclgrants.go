package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/muster-registry/muster/api"
)

// grants is what the flags give to a token or a role.
type grants struct {
	policies, roles []api.ACLLink
	services        []api.ACLServiceIdentity
	nodes           []api.ACLNodeIdentity
	templated       []api.ACLTemplatedPolicy
}

func grantsOfToken(t api.ACLToken) grants {
	return grants{t.Policies, t.Roles, t.ServiceIdentities, t.NodeIdentities, t.TemplatedPolicies}
}

func grantsOfRole(r api.ACLRole) grants {
	return grants{r.Policies, nil, r.ServiceIdentities, r.NodeIdentities, r.TemplatedPolicies}
}

func grantFlags(prefix, purpose string) []cli.Flag {
	return []cli.Flag{
		listFlag(prefix+"policy-id", "the `ID` of a policy "+purpose),
		listFlag(prefix+"policy-name", "the `NAME` of a policy "+purpose),
		listFlag(prefix+"service-identity", "a `SERVICE[:DC,...]` whose rights "+purpose),
		listFlag(prefix+"node-identity", "a `NODE:DC` whose rights "+purpose),
		&cli.StringFlag{Name: prefix + "templated-policy", Usage: "the `NAME` of a templated policy " + purpose + ", filled in by -var"},
		&cli.StringFlag{Name: prefix + "templated-policy-file", Usage: "a `FILE` of templated policies " + purpose},
	}
}

func tokenGrantFlags(prefix, purpose string) []cli.Flag {
	return append(grantFlags(prefix, purpose),
		listFlag(prefix+"role-id", "the `ID` of a role "+purpose), listFlag(prefix+"role-name", "the `NAME` of a role "+purpose))
}

// readGrants reads the flags whose names start with prefix.
func readGrants(ctx context.Context, cmd *cli.Command, acls api.ACL, prefix string) (g grants, err error) {
	for _, identity := range cmd.StringSlice(prefix + "service-identity") {
		name, datacenters, limited := strings.Cut(identity, ":")
		service := api.ACLServiceIdentity{ServiceName: name}
		if limited {
			service.Datacenters = strings.Split(datacenters, ",")
		}
		if name == "" || slices.Contains(service.Datacenters, "") || strings.Contains(datacenters, ":") {
			return g, fmt.Errorf("-%sservice-identity %q must have the form SERVICE or SERVICE:DC,DC", prefix, identity)
		}
		g.services = append(g.services, service)
	}
	for _, identity := range cmd.StringSlice(prefix + "node-identity") {
		name, datacenter, _ := strings.Cut(identity, ":")
		if name == "" || datacenter == "" || strings.ContainsAny(datacenter, ":,") {
			return g, fmt.Errorf("-%snode-identity %q must have the form NODE:DC", prefix, identity)
		}
		g.nodes = append(g.nodes, api.ACLNodeIdentity{NodeName: name, Datacenter: datacenter})
	}
	if g.templated, err = readTemplated(cmd, prefix); err != nil {
		return g, err
	}
	if g.policies, err = readLinks(cmd, prefix+"policy", policyLinks(ctx, acls)); err != nil {
		return g, err
	}
	g.roles, err = readLinks(cmd, prefix+"role", roleLinks(ctx, acls))
	return g, err
}

func readLinks(cmd *cli.Command, flag string, list func() ([]api.ACLLink, error)) (given []api.ACLLink, err error) {
	for _, name := range cmd.StringSlice(flag + "-name") {
		given = append(given, api.ACLLink{Name: name})
	}
	for _, start := range cmd.StringSlice(flag + "-id") {
		id, err := completeID(start, list)
		if err != nil {
			return nil, fmt.Errorf("-%s-id: %w", flag, err)
		}
		given = append(given, api.ACLLink{ID: id})
	}
	return given, nil
}

// mergeServices lets a service that is given again replace its earlier entry.
func mergeServices(held, given []api.ACLServiceIdentity) []api.ACLServiceIdentity {
	return append(slices.DeleteFunc(held, func(old api.ACLServiceIdentity) bool {
		return slices.ContainsFunc(given, func(s api.ACLServiceIdentity) bool { return s.ServiceName == old.ServiceName })
	}), given...)
}

func mergeNodes(held, given []api.ACLNodeIdentity) []api.ACLNodeIdentity {
	return append(slices.DeleteFunc(held, func(old api.ACLNodeIdentity) bool { return slices.Contains(given, old) }), given...)
}
