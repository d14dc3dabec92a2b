// Package importer copies what a Consul cluster and its agents hold into Muster. It only reads from Consul.
package importer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
)

// itemTimeout bounds the calls for one item, or for one listing.
const itemTimeout = time.Minute

// Outcome is what became of an item.
type Outcome string

// The outcomes. A dry run gives only WouldCopy and Skipped.
const (
	Copied    Outcome = "copied"
	Updated   Outcome = "updated"
	Kept      Outcome = "kept" // Muster has it already, and was not changed
	WouldCopy Outcome = "would copy"
	Skipped   Outcome = "skipped"
	// NotHeld is a service or node that lacks a check, and that could not be made critical.
	NotHeld Outcome = "not held"
)

// Item is one line of an import's report. It holds no secret.
type Item struct {
	Kind, Name string
	Outcome    Outcome
	Detail     string `json:",omitempty"`
}

// Importer carries out one import.
type Importer struct {
	// Items is the report so far.
	Items []Item

	muster *api.Client // nil in a dry run
}

// DryRun returns an Importer that reads and validates, but talks to no Muster agent.
func DryRun() *Importer { return &Importer{} }

// New returns an Importer that writes through muster, once it is sure that this is not Consul.
func New(ctx context.Context, muster *api.Client) (*Importer, error) {
	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	self, err := muster.Agent().Self(ctx)
	if err != nil {
		return nil, fmt.Errorf("reach Muster: %w", err)
	}
	if self.Config.MusterVersion == "" {
		return nil, errors.New("the agent to import into is not Muster; give Muster's address with -http-addr")
	}
	return &Importer{muster: muster}, nil
}

// A step writes one item to Muster. It may change the item's Outcome from Copied, and its Detail.
type step func(context.Context, *Item) error

// carry writes an item unless there is an obstacle, and reports whether it carried over.
// A refusal skips only that item. Any other failure is returned, and ends the import.
func (im *Importer) carry(ctx context.Context, item Item, obstacle error, write step) (bool, error) {
	item.Outcome = WouldCopy
	if obstacle == nil && im.muster != nil {
		ctx, cancel := context.WithTimeout(ctx, itemTimeout)
		defer cancel()
		item.Outcome = Copied
		obstacle = write(ctx, &item)
		if obstacle != nil && !refused(obstacle) {
			return false, fmt.Errorf("import %s %q: %w", item.Kind, item.Name, obstacle)
		}
	}
	if obstacle != nil {
		item.Outcome, item.Detail = Skipped, obstacle.Error()
	}
	im.Items = append(im.Items, item)
	return obstacle == nil, nil
}

// lastItem is valid until the report next grows.
func (im *Importer) lastItem() *Item { return &im.Items[len(im.Items)-1] }

func (im *Importer) skip(kind, name, why string) {
	im.Items = append(im.Items, Item{Kind: kind, Name: name, Outcome: Skipped, Detail: why})
}

func refused(err error) bool {
	switch api.StatusCode(err) {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusConflict, http.StatusRequestEntityTooLarge:
		return true
	default:
		return errors.Is(err, errkind.ErrInvalid)
	}
}

// list reads all of something from either side.
func list[T any](ctx context.Context, what string, read func(context.Context, api.Query) (T, api.QueryMeta, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	answer, meta, err := read(ctx, api.Query{})
	if err == nil && meta.FilteredByACLs {
		err = errors.New("the token may see only a part; use a management token")
	}
	if err != nil {
		return answer, fmt.Errorf("read %s: %w", what, err)
	}
	return answer, nil
}

// fetch reads one record from either side.
func fetch[T any](ctx context.Context, what, id string, read func(context.Context, string, api.Query) (T, api.QueryMeta, error)) (T, error) {
	return list(ctx, fmt.Sprintf("%s %q", what, id), func(ctx context.Context, q api.Query) (T, api.QueryMeta, error) {
		return read(ctx, id, q)
	})
}

// errorOf keeps the verdict of a conversion.
func errorOf[T any](_ T, err error) error { return err }
