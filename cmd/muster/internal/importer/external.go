package importer

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
)

// ExternalNodes copies the nodes that have no agent, with their services and checks.
func (im *Importer) ExternalNodes(ctx context.Context, consul *api.Client) error {
	nodes, nodesErr := list(ctx, "Consul's nodes", consul.Catalog().Nodes)
	checks, checksErr := fetch(ctx, "Consul's checks in the state", api.StatusAny, consul.Health().State)
	if err := cmp.Or(nodesErr, checksErr); err != nil {
		return err
	}
	byNode := map[string][]api.HealthCheck{}
	for _, check := range checks {
		byNode[catalog.Fold(check.Node)] = append(byNode[catalog.Fold(check.Node)], check)
	}
	for _, node := range nodes {
		if hasAgent(byNode[catalog.Fold(node.Node)]) {
			continue
		}
		held, err := fetch(ctx, "Consul's node", node.Node, consul.Catalog().Node)
		if err != nil {
			return err
		}
		// Read after the services, so that one registered meanwhile does not arrive without its checks.
		checks, err := fetch(ctx, "the checks of Consul's node", node.Node, consul.Health().Node)
		if err == nil && held != nil && !hasAgent(checks) {
			err = im.externalNode(ctx, held, checks)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func hasAgent(checks []api.HealthCheck) bool {
	return slices.ContainsFunc(checks, func(check api.HealthCheck) bool { return check.CheckID == api.SerfCheckID })
}

// externalNode writes the node's checks before its services, and each service together with its own.
func (im *Importer) externalNode(ctx context.Context, held *api.CatalogNode, checks []api.HealthCheck) error {
	byService := map[string][]api.HealthCheck{}
	for _, check := range checks {
		byService[check.ServiceID] = append(byService[check.ServiceID], check)
	}
	node := held.Node
	entry := api.CatalogRegistration{
		ID: node.ID, Node: node.Node, Address: node.Address, TaggedAddresses: node.TaggedAddresses, NodeMeta: node.Meta, Checks: byService[""],
	}
	carried, err := im.carry(ctx, Item{Kind: "external node", Name: node.Node}, errorOf(convert.Registration(&entry)), func(ctx context.Context, _ *Item) error {
		present, _, err := im.muster.Health().Node(ctx, node.Node, api.Query{})
		if err != nil {
			return err
		}
		if hasAgent(present) {
			return catalog.Invalidf("a Muster agent has that name")
		}
		return im.muster.Catalog().Register(ctx, entry)
	})
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(held.Services)) {
		entry.Service, entry.Checks = new(held.Services[id]), byService[id]
		obstacle := errorOf(convert.Registration(&entry))
		if !carried {
			obstacle = catalog.Invalidf("its node does not carry over")
		}
		_, err := im.carry(ctx, Item{Kind: "external service", Name: node.Node + "/" + id}, obstacle, func(ctx context.Context, _ *Item) error {
			return im.muster.Catalog().Register(ctx, entry)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
