package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
)

const (
	// unfinished, as a check's Notes, tells a repeated import to take that check up again.
	unfinished = "The import from Consul has not finished; run it again"
	// transit is taken off a TTL's remaining time, for the request's way to the agent.
	transit = time.Second

	kindNode = "node"
)

// agentImport holds what Muster's agent had when the import began.
type agentImport struct {
	*Importer
	services map[string]api.AgentService
	checks   map[string]api.AgentCheck
}

// owner is a service, or with no ID the node, and the checks that Consul saved for it.
type owner struct {
	serviceID string
	saved     *savedService // nil for the node, and for a service from a config file
	checks    []savedCheck
}

// tokens lists those that registered the owner or a check of it.
func (o owner) tokens() (tokens []string) {
	if o.saved != nil {
		tokens = append(tokens, o.saved.Token)
	}
	for _, check := range o.checks {
		if !slices.Contains(tokens, check.Token) {
			tokens = append(tokens, check.Token)
		}
	}
	return tokens
}

// Agent registers a data directory's services and checks with Muster's agent, each with
// its own token. What that agent has already is newer, and is kept.
func (im *Importer) Agent(ctx context.Context, dir *DataDir) error {
	a, err := im.surveyAgent(ctx)
	if err != nil {
		return err
	}
	// First the checks of the node, and of services from config files, so that nothing is served ahead of them.
	for _, o := range a.unsavedOwners(dir) {
		if err := a.unsaved(ctx, o); err != nil {
			return err
		}
	}
	var obstacle error
	if slices.ContainsFunc(im.Items, func(item Item) bool { return item.Kind == kindNode && item.Outcome == NotHeld }) {
		obstacle = errkind.Invalidf("its node lacks a check, and could not be made critical")
	}
	for _, service := range dir.services {
		id := service.Service.ID
		if err := a.service(ctx, owner{id, &service, dir.checks[id]}, obstacle); err != nil {
			return err
		}
	}
	for _, id := range dir.strayBeats {
		im.skip("heartbeat", id, "its check is not in the data directory; one from a config file starts as that file says")
	}
	if dir.agentTokens {
		im.skip("agent tokens", "acl-tokens.json", "set them again with `muster acl set-agent-token`")
	}
	return nil
}

func (im *Importer) surveyAgent(ctx context.Context) (agentImport, error) {
	if im.muster == nil {
		return agentImport{Importer: im}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	services, servicesErr := im.muster.Agent().Services(ctx, api.Query{})
	checks, checksErr := im.muster.Agent().Checks(ctx, api.Query{})
	if err := cmp.Or(servicesErr, checksErr); err != nil {
		return agentImport{}, fmt.Errorf("read what Muster's agent has: %w", err)
	}
	return agentImport{im, services, checks}, nil
}

// unsavedOwners lists, with the node first, those that have a check or a hold but no file under services/.
func (a agentImport) unsavedOwners(dir *DataDir) (owners []owner) {
	ids := map[string]bool{}
	for id := range dir.checks {
		ids[id] = true
	}
	for id, check := range a.checks {
		if id == holdID(check.ServiceID) {
			ids[check.ServiceID] = true
		}
	}
	for _, service := range dir.services {
		delete(ids, service.Service.ID)
	}
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		owners = append(owners, owner{serviceID: id, checks: dir.checks[id]})
	}
	return owners
}

// unsaved gives the owner a line of its own only if there is something to say of its hold.
func (a agentImport) unsaved(ctx context.Context, o owner) error {
	item := Item{Kind: "service", Name: o.serviceID, Outcome: Kept}
	if o.serviceID == "" {
		item.Kind, item.Name = kindNode, "(this one)"
	}
	_, held := a.checks[holdID(o.serviceID)]
	item, err := a.complete(ctx, o, item, held)
	if item.Outcome != Kept {
		a.Items = append(a.Items, item)
	}
	return err
}

// service registers a new service together with a hold, so that it is never served ahead of its checks.
func (a agentImport) service(ctx context.Context, o owner, obstacle error) error {
	item := Item{Kind: "service", Name: o.serviceID, Outcome: Kept}
	_, held := a.checks[holdID(o.serviceID)]
	if _, present := a.services[o.serviceID]; present {
		// It may have registered itself since the cut-over, without the checks and maintenance that others gave it.
		a.Items = append(a.Items, item)
	} else {
		service := o.saved.registration()
		obstacle = cmp.Or(obstacle, errorOf(convert.Service(&service, convert.Source{})))
		carried, err := a.carry(ctx, item, obstacle, func(ctx context.Context, _ *Item) error {
			service.Check = new(agentHold(o.serviceID, unfinished))
			return a.muster.WithToken(o.saved.Token).Agent().RegisterService(ctx, service)
		})
		if err != nil {
			return err
		}
		if !carried {
			a.holdIfHidden(ctx, o, a.lastItem())
			return nil
		}
		held = true
	}
	line := len(a.Items) - 1
	item, err := a.complete(ctx, o, a.Items[line], held)
	a.Items[line] = item
	return err
}

// holdIfHidden is for a service that was refused. The agent may have it all the same, unseen by the operator's token.
func (a agentImport) holdIfHidden(ctx context.Context, o owner, item *Item) {
	if a.muster == nil || len(o.checks) == 0 {
		return
	}
	if err := a.placeHold(ctx, o, allMissing(o.checks, item.Detail)); api.StatusCode(err) != http.StatusNotFound {
		item.reportHold(err)
	}
}

func allMissing(checks []savedCheck, why string) (missing []missingCheck) {
	for _, check := range checks {
		missing = append(missing, missingCheck{check.Check.CheckID, why})
	}
	return missing
}

// complete brings an owner's checks, and leaves it held unless they all carry over. It returns the owner's line, brought up to date.
func (a agentImport) complete(ctx context.Context, o owner, item Item, held bool) (Item, error) {
	missing, err := a.allChecks(ctx, o.checks)
	if len(missing) == 0 {
		if held {
			item.reportRelease(a.removeHold(ctx, o))
		}
		return item, nil
	}
	holdErr := a.placeHold(ctx, o, missing)
	if api.StatusCode(holdErr) == http.StatusNotFound {
		item.Outcome, item.Detail = Skipped, "the agent does not have it; define it and import again, or it will be served without its checks"
	} else {
		item.reportHold(holdErr)
	}
	return item, err
}

// allChecks lists those that did not carry over, also when it fails.
func (a agentImport) allChecks(ctx context.Context, checks []savedCheck) (missing []missingCheck, err error) {
	for i, check := range checks {
		carried, err := a.check(ctx, check)
		if err != nil {
			return append(missing, allMissing(checks[i:], err.Error())...), err
		}
		if !carried {
			missing = append(missing, missingCheck{check.Check.CheckID, a.lastItem().Detail})
		}
	}
	return missing, nil
}

func validCheck(saved savedCheck) error {
	if saved.isMaintenance() {
		return nil
	}
	return errorOf(convert.Check(new(saved.registration()), convert.Source{AllowScripts: true}))
}

func (a agentImport) check(ctx context.Context, saved savedCheck) (bool, error) {
	item := Item{Kind: "check", Name: saved.Check.CheckID}
	// This comes first, since the agent's may be the replacement of one that is not valid here.
	if old, present := a.checks[item.Name]; present && old.Notes != unfinished && old.ServiceID == saved.Check.ServiceID {
		item.Outcome = Kept
		a.Items = append(a.Items, item)
		return true, nil
	}
	switch left := saved.timeLeft() - transit; {
	case len(saved.ChkType.ScriptArgs) > 0:
		item.Detail = "needs enable_script_checks"
	case saved.ChkType.TTL > 0 && left > 0:
		item.Detail = fmt.Sprintf("%s for another %v", saved.beat.Status, left.Truncate(time.Second))
	case saved.ChkType.TTL > 0:
		item.Detail = "critical until its next heartbeat"
	}
	return a.carry(ctx, item, validCheck(saved), func(ctx context.Context, item *Item) error {
		agent := a.muster.WithToken(saved.Token).Agent()
		switch {
		case item.Name == api.NodeMaintenanceID:
			return agent.SetNodeMaintenance(ctx, true, saved.Check.Notes)
		case saved.isMaintenance():
			return agent.SetServiceMaintenance(ctx, saved.Check.ServiceID, true, saved.Check.Notes)
		}
		if err := lendTimeLeft(ctx, agent, saved); err != nil {
			return err
		}
		return agent.RegisterCheck(ctx, saved.registration())
	})
}

// lendTimeLeft registers a live TTL check with only its remaining time as the TTL.
// The real definition, registered next, keeps that deadline.
func lendTimeLeft(ctx context.Context, agent api.Agent, saved savedCheck) error {
	started, left := time.Now(), saved.timeLeft()-transit
	if left <= 0 {
		return nil
	}
	check := saved.registration()
	check.TTL, check.Status, check.Notes = api.Duration(left), saved.beat.Status, unfinished
	if err := agent.RegisterCheck(ctx, check); err != nil || time.Since(started) <= transit {
		return err
	}
	// The request was slow, so the deadline may be later than Consul's.
	checks, err := agent.Checks(ctx, api.Query{})
	if stored, ok := checks[check.ID]; err == nil && ok && !stored.ExpiresAt.After(time.Unix(saved.beat.Expires, 0)) {
		return nil
	}
	return errors.Join(err, agent.Fail(ctx, check.ID, "The import from Consul was too slow to keep the deadline of the last heartbeat"))
}
