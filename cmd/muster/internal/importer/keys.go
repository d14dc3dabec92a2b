package importer

import (
	"bytes"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/muster-registry/muster/api"
)

// keyWriters is how many keys are written at a time. The agent has them share a commit.
const keyWriters = 32

// Keys copies every key but those that are locked on either side. Consul's value replaces one that Muster has.
// The report has one line for all that carry over.
func (im *Importer) Keys(ctx context.Context, consul *api.Client) error {
	pairs, err := fetch(ctx, "Consul's keys under", "", consul.KV().List)
	if err != nil {
		return err
	}
	changed, kept, err := im.sortKeys(ctx, pairs)
	if err != nil {
		return err
	}
	refusals, err := im.writeKeys(ctx, changed)
	if err != nil {
		return err
	}
	written := len(changed)
	for i, refusal := range refusals {
		if refusal != nil {
			written--
			im.skip("key", changed[i].Key, refusal.Error())
		}
	}
	item := Item{Kind: "keys", Name: fmt.Sprintf("%d of %d", written+kept, len(pairs)), Outcome: Copied}
	switch {
	case written+kept == 0:
		return nil
	case im.muster == nil:
		item.Outcome = WouldCopy
	case written == 0:
		item.Outcome = Kept
	}
	im.Items = append(im.Items, item)
	return nil
}

// sortKeys returns the keys to write, and counts those that Muster has as they are.
func (im *Importer) sortKeys(ctx context.Context, pairs []api.KVPair) (changed []api.KVPair, kept int, _ error) {
	present := map[string]api.KVPair{}
	if im.muster != nil && len(pairs) > 0 {
		all, err := fetch(ctx, "Muster's keys under", "", im.muster.KV().List)
		if err != nil {
			return nil, 0, err
		}
		for _, pair := range all {
			present[pair.Key] = pair
		}
	}
	for _, pair := range pairs {
		switch old, found := present[pair.Key]; {
		case pair.Session != "":
			// Without its session it would name a leader for ever.
			im.skip("key", pair.Key, "it is locked, and sessions do not carry over; its holder must take it again")
		case old.Session != "":
			im.skip("key", pair.Key, "it is locked in Muster")
		case found && old.Flags == pair.Flags && bytes.Equal(old.Value, pair.Value):
			kept++
		default:
			changed = append(changed, pair)
		}
	}
	return changed, kept, nil
}

// writeKeys gives the refusal of each, if any.
func (im *Importer) writeKeys(ctx context.Context, pairs []api.KVPair) ([]error, error) {
	if im.muster == nil {
		return nil, nil
	}
	refusals := make([]error, len(pairs))
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(keyWriters)
	for i, pair := range pairs {
		writers.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, itemTimeout)
			defer cancel()
			refusals[i] = im.muster.KV().Put(ctx, pair)
			if refusals[i] != nil && !refused(refusals[i]) {
				return fmt.Errorf("import the key %q: %w", pair.Key, refusals[i])
			}
			return nil
		})
	}
	return refusals, writers.Wait()
}
