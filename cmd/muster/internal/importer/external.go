package importer

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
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

// externalImport is one external node, with what Muster had of it when its import began.
type externalImport struct {
	*Importer
	present *api.CatalogNode // nil if Muster had no such node
	checks  []api.HealthCheck
}

// externalNode writes the node's checks before its services, and each service together with its own.
func (im *Importer) externalNode(ctx context.Context, held *api.CatalogNode, checks []api.HealthCheck) error {
	byService := map[string][]api.HealthCheck{}
	for _, check := range checks {
		byService[check.ServiceID] = append(byService[check.ServiceID], check)
	}
	node := held.Node
	e, err := im.surveyExternal(ctx, node.Node)
	if err != nil {
		return err
	}
	var obstacle error
	if hasAgent(e.checks) {
		obstacle = errkind.Invalidf("a Muster agent has that name")
		e.present = nil // it is another node, and lacks nothing
	}
	entry := api.CatalogRegistration{
		ID: node.ID, Node: node.Node, Address: node.Address, TaggedAddresses: node.TaggedAddresses, NodeMeta: node.Meta, Checks: byService[""],
	}
	carried, err := e.register(ctx, Item{Kind: "external node", Name: node.Node}, "", entry, obstacle)
	if err != nil {
		return err
	}
	if !carried {
		obstacle = errkind.Invalidf("its node does not carry over")
	}
	for _, id := range slices.Sorted(maps.Keys(held.Services)) {
		entry.Service, entry.Checks = new(held.Services[id]), byService[id]
		if _, err := e.register(ctx, Item{Kind: "external service", Name: node.Node + "/" + id}, id, entry, obstacle); err != nil {
			return err
		}
	}
	return nil
}

func (im *Importer) surveyExternal(ctx context.Context, node string) (externalImport, error) {
	if im.muster == nil {
		return externalImport{Importer: im}, nil
	}
	present, err := fetch(ctx, "Muster's node", node, im.muster.Catalog().Node)
	if err != nil {
		return externalImport{}, err
	}
	checks, err := fetch(ctx, "the checks of Muster's node", node, im.muster.Health().Node)
	return externalImport{im, present, checks}, err
}

// register writes a service, or with no ID the node, with a hold in place of the checks that Muster would refuse.
func (e externalImport) register(ctx context.Context, item Item, serviceID string, entry api.CatalogRegistration, obstacle error) (bool, error) {
	given := entry.Checks
	valid, missing := sortOut(entry.Node, given)
	entry.Checks = valid
	if len(missing) > 0 {
		entry.Checks = append(entry.Checks, externalHold(serviceID, missing))
	}
	obstacle = cmp.Or(obstacle, errorOf(convert.Registration(&entry)))
	carried, err := e.carry(ctx, item, obstacle, func(ctx context.Context, _ *Item) error {
		return e.muster.Catalog().Register(ctx, entry)
	})
	if err != nil {
		return false, err
	}

	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	switch line := e.lastItem(); {
	case !carried && len(given) > 0 && e.had(serviceID):
		// What Muster has of it would go on being served, on checks that this import could not bring up to date.
		hold := externalHold(serviceID, []missingCheck{{"all of them", line.Detail}})
		refusal := line.Detail
		line.reportHold(e.muster.Catalog().Register(ctx, api.CatalogRegistration{Node: entry.Node, SkipNodeUpdate: true, Check: &hold}))
		line.Detail = refusal + "; " + line.Detail
	case !carried:
	case len(missing) > 0:
		line.reportHold(nil)
		for _, check := range missing {
			e.skip("external check", entry.Node+"/"+check.id, check.why)
		}
	case slices.ContainsFunc(e.checks, func(check api.HealthCheck) bool { return check.CheckID == holdID(serviceID) }):
		line.reportRelease(e.muster.Catalog().Deregister(ctx, api.CatalogDeregistration{Node: entry.Node, CheckID: holdID(serviceID)}))
	}
	return carried, nil
}

// had reports whether Muster had a service, or with no ID the node.
func (e externalImport) had(serviceID string) bool {
	if e.present == nil {
		return false
	}
	_, found := e.present.Services[serviceID]
	return found || serviceID == ""
}

// sortOut splits a node's checks into those that Muster takes and those that it would refuse.
func sortOut(node string, checks []api.HealthCheck) (valid []api.HealthCheck, missing []missingCheck) {
	for _, check := range checks {
		if _, err := convert.Registration(&api.CatalogRegistration{Node: node, Check: &check}); err != nil {
			missing = append(missing, missingCheck{check.CheckID, err.Error()})
		} else {
			valid = append(valid, check)
		}
	}
	return valid, missing
}
