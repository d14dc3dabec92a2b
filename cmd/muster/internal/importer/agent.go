package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
)

const (
	// unfinished, as a check's Notes, tells a repeated import to take that check or its service up again.
	unfinished = "The import from Consul has not finished; run it again"
	// holdPrefix starts the ID of a critical check that keeps a service out of traffic until all of its own are in place.
	holdPrefix = "_import:"
	// transit is taken off a TTL's remaining time, for the request's way to the agent.
	transit = time.Second
)

// agentImport holds what Muster's agent had when the import began.
type agentImport struct {
	*Importer
	services map[string]api.AgentService
	checks   map[string]api.AgentCheck
}

// Agent registers a data directory's services and checks with Muster's agent, each with
// its own token. What that agent has already is newer, and is kept.
func (im *Importer) Agent(ctx context.Context, dir *DataDir) error {
	a, err := im.surveyAgent(ctx)
	if err != nil {
		return err
	}
	saved := map[string]bool{}
	for _, service := range dir.services {
		saved[service.Service.ID] = true
	}
	// First the checks of the node, and of services from config files, so that nothing is served ahead of them.
	for _, id := range slices.Sorted(maps.Keys(dir.checks)) {
		if saved[id] {
			continue
		}
		if _, err := a.allChecks(ctx, dir.checks[id]); err != nil {
			return err
		}
	}
	for _, service := range dir.services {
		if err := a.service(ctx, service, dir.checks[service.Service.ID]); err != nil {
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

// service leaves out, or leaves critical, a service that would lack one of its checks.
func (a agentImport) service(ctx context.Context, saved savedService, checks []savedCheck) error {
	service, hold := saved.registration(), holdPrefix+saved.Service.ID
	obstacle := errorOf(convert.Service(&service, convert.Source{}))
	for _, check := range checks {
		obstacle = cmp.Or(obstacle, validCheck(check))
	}
	_, present := a.services[service.ID]
	_, held := a.checks[hold]
	if present && !held {
		a.Items = append(a.Items, Item{Kind: "service", Name: service.ID, Outcome: Kept})
		// It may have registered itself since the cut-over, without the checks and maintenance that others gave it.
		return errorOf(a.allChecks(ctx, checks))
	}
	line := len(a.Items)
	carried, err := a.carry(ctx, Item{Kind: "service", Name: service.ID}, obstacle, func(ctx context.Context, _ *Item) error {
		service.Check = &api.CheckRegistration{ID: hold, Name: "Import from Consul", Notes: unfinished, TTL: api.Duration(time.Hour)}
		return a.muster.WithToken(saved.Token).Agent().RegisterService(ctx, service)
	})
	if !carried {
		return err
	}
	complete, err := a.allChecks(ctx, checks)
	if err != nil {
		return err
	}
	if !complete {
		a.Items[line].Outcome, a.Items[line].Detail = Skipped, "it stays critical until a further import brings all of its checks"
	}
	if !complete || a.muster == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	if err := a.muster.WithToken(saved.Token).Agent().DeregisterCheck(ctx, hold); err != nil {
		return fmt.Errorf("put service %q into service: %w", service.ID, err)
	}
	return nil
}

// allChecks reports whether every one carried over.
func (a agentImport) allChecks(ctx context.Context, checks []savedCheck) (bool, error) {
	complete := true
	for _, check := range checks {
		carried, err := a.check(ctx, check)
		if err != nil {
			return false, err
		}
		complete = complete && carried
	}
	return complete, nil
}

func validCheck(saved savedCheck) error {
	if saved.isMaintenance() {
		return nil
	}
	return errorOf(convert.Check(new(saved.registration()), convert.Source{AllowScripts: true}))
}

func (a agentImport) check(ctx context.Context, saved savedCheck) (bool, error) {
	item := Item{Kind: "check", Name: saved.Check.CheckID}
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
		switch old, present := a.checks[item.Name]; {
		case present && old.Notes != unfinished && old.ServiceID == saved.Check.ServiceID:
			item.Outcome, item.Detail = Kept, ""
			return nil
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
