package listener

import (
	"context"

	"github.com/muster-registry/muster/internal/connlimit"
)

// keepLink keeps a link's connection from being closed as idle, until release. Agents may
// be refused, so that there is always room for Raft and for the servers' links to each other.
func keepLink(ctx context.Context) (release func(), err error) {
	from, use := originOf(ctx), connlimit.Link
	if from.server && !from.queued {
		use = connlimit.Urgent
	}
	if err := from.slot.Use(use); err != nil {
		Linked(ctx) // the next agent need not wait for this one
		return nil, err
	}
	return from.slot.Idle, nil
}
