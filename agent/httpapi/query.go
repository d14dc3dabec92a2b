package httpapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/agent/internal/filter"
	"github.com/muster-registry/muster/agent/views"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/rpc"
)

// A shape makes a route's JSON from the entries that were picked, and the text of the filter.
type shape func(entries []*views.Entry, filter string) ([]byte, error)

// serveTopic answers a read of the catalog. Requests with the same shape, which name identifies, and
// the same selection share one body for as long as the topic does not change.
func (c *call) serveTopic(topic catalog.Topic, reads parameters, name string, encode shape) error {
	request, err := parseRead(c.query, c.r.Header, &c.Config.HTTP)
	if err != nil {
		return err
	}
	picked, err := parseSelection(c.query, reads, c.Config.NodeName)
	if err != nil {
		return err
	}
	request.Topic, request.Token = topic, c.token()
	if request.Index > 0 {
		if err := c.block(); err != nil {
			return err
		}
		defer c.unblock()
	} else {
		c.ctx = rpc.Limitable(c.ctx)
	}
	result, err := c.Views.Read(c.ctx, request)
	if err := cmp.Or(c.ruledOut(), err); err != nil {
		return err
	}

	c.describe(request.Mode, result)
	variant := " " + name + " " + picked.key()
	return c.replyEncoded(http.StatusOK,
		func(form string, encode encoder) ([]byte, error) { return result.Body(form+variant, encode) },
		func() ([]byte, error) { return encode(picked.entries(result.Snapshot), picked.filter) })
}

func (c *call) describe(asked views.Mode, result views.Result) {
	consistency := "stale"
	switch result.Mode {
	case views.Default:
		consistency = "leader"
	case views.Consistent:
		consistency = "consistent"
	}
	c.setReadHeaders(result.Index, consistency, result.KnownLeader, result.LastContact)
	if result.Filtered {
		c.markFiltered()
	}
	switch header := c.w.Header(); {
	case asked != views.Cached:
	case result.Hit:
		header.Set("X-Cache", "HIT")
		header.Set("Age", strconv.FormatInt(int64(result.Age/time.Second), 10))
	default:
		header.Set("X-Cache", "MISS")
	}
}

func (c *call) setReadHeaders(index uint64, consistency string, knownLeader bool, lastContact time.Duration) {
	header := c.w.Header()
	header.Set(headerIndex, strconv.FormatUint(max(index, 1), 10)) // a client that sent 0 back would not block
	header.Set(headerConsistency, consistency)
	header.Set(headerKnownLeader, strconv.FormatBool(knownLeader))
	header.Set(headerLastContact, strconv.FormatInt(max(lastContact.Milliseconds(), 0), 10))
}

// collect gives the items that entries hold and that a filter lets through.
func collect[T any](entries []*views.Entry, expression string, items func(*views.Entry) []T) ([]T, error) {
	var all []T
	for _, entry := range entries {
		all = append(all, items(entry)...)
	}
	return filter.Apply(all, expression)
}

// listOf is the shape of a route that answers with a list.
func listOf[T any](items func(*views.Entry) []T) shape {
	return func(entries []*views.Entry, filter string) ([]byte, error) {
		list, err := collect(entries, filter, items)
		if err != nil {
			return nil, err
		}
		return json.Marshal(convert.List(list))
	}
}
