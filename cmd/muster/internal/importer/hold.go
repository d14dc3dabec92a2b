package importer

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/checks"
)

// A hold is a critical check that keeps a service, or all those of a node, out of traffic while it lacks one of its own.
// In this file an empty service ID stands for the node.

const (
	nodeHoldID = "_import"
	holdName   = "Import from Consul"
	heldDetail = "it stays critical until a further import brings all of its checks"
)

func holdID(serviceID string) string {
	if serviceID == "" {
		return nodeHoldID
	}
	return nodeHoldID + ":" + serviceID
}

// missingCheck is a check that did not carry over.
type missingCheck struct{ id, why string }

// holdText puts the way out first, since a long text is cut.
func holdText(serviceID string, missing []missingCheck) string {
	var text strings.Builder
	fmt.Fprintf(&text, "A check did not carry over from Consul. Remove the cause and run `muster import consul` again, "+
		"or deregister the check %q to do without it.", holdID(serviceID))
	for _, check := range missing {
		fmt.Fprintf(&text, "\n%s: %s", check.id, check.why)
	}
	return checks.Truncate(text.String(), checks.DefaultOutputLimit)
}

// reportHold says on an item's line how the attempt to hold it went.
func (item *Item) reportHold(err error) {
	item.Outcome, item.Detail = Skipped, heldDetail
	if err != nil {
		item.Outcome = NotHeld
		item.Detail = "it lacks a check, and may be served all the same; no critical check could be placed: " + err.Error()
	}
}

// reportRelease says on an item's line how the attempt to remove its hold went.
func (item *Item) reportRelease(err error) {
	switch {
	case err != nil:
		item.Outcome, item.Detail = Skipped, "it stays critical, since the import's check could not be removed: "+err.Error()
	case item.Outcome == Kept:
		item.Outcome, item.Detail = Updated, "it has all of its checks now"
	}
}

// agentHold is a TTL check that nobody beats.
func agentHold(serviceID, notes string) api.CheckRegistration {
	return api.CheckRegistration{ID: holdID(serviceID), Name: holdName, ServiceID: serviceID, Notes: notes, TTL: api.Duration(time.Hour)}
}

// placeHold fails with a 404 if the agent has no such service.
func (a agentImport) placeHold(ctx context.Context, o owner, missing []missingCheck) error {
	text := holdText(o.serviceID, missing)
	return a.withAnyToken(ctx, o, func(ctx context.Context, agent api.Agent) error {
		if err := agent.RegisterCheck(ctx, agentHold(o.serviceID, unfinished)); err != nil {
			return err
		}
		if err := agent.Fail(ctx, holdID(o.serviceID), text); err != nil {
			return err
		}
		// New output alone is slow to reach the catalog. New notes take it there at once.
		return agent.RegisterCheck(ctx, agentHold(o.serviceID, text))
	})
}

func (a agentImport) removeHold(ctx context.Context, o owner) error {
	return a.withAnyToken(ctx, o, func(ctx context.Context, agent api.Agent) error {
		return agent.DeregisterCheck(ctx, holdID(o.serviceID))
	})
}

// withAnyToken tries the owner's tokens until one is not refused. The operator's comes
// last, because the agent stores a check's token and that one is likely the most powerful.
func (a agentImport) withAnyToken(ctx context.Context, o owner, write func(context.Context, api.Agent) error) error {
	if a.muster == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	for _, token := range o.tokens() {
		if err := write(ctx, a.muster.WithToken(token).Agent()); api.StatusCode(err) != http.StatusForbidden {
			return err
		}
	}
	return write(ctx, a.muster.Agent())
}

func externalHold(serviceID string, missing []missingCheck) api.HealthCheck {
	return api.HealthCheck{
		CheckID: holdID(serviceID), Name: holdName, ServiceID: serviceID, Status: api.StatusCritical, Output: holdText(serviceID, missing),
	}
}
