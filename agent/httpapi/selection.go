package httpapi

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-registry/muster/agent/internal/filter"
	"github.com/muster-registry/muster/agent/views"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
)

// parameters is a set of the parameters that pick and order entries. Each route reads its own, and filter.
type parameters uint8

const (
	withNodeMeta parameters = 1 << iota
	withNear
	withTags
	withPassing
)

// selection is what a request wants of a topic's entries.
type selection struct {
	passing        bool
	tags, nodeMeta []string
	near           string
	filter         string
}

func parseSelection(query url.Values, reads parameters, ownNode string) (s selection, err error) {
	if reads&withNodeMeta != 0 {
		s.nodeMeta = query["node-meta"]
	}
	if reads&withNear != 0 {
		s.near = query.Get("near")
		if s.near == "_agent" {
			s.near = ownNode
		}
	}
	if reads&withTags != 0 {
		s.tags = query["tag"]
	}
	if reads&withPassing != 0 {
		s.passing, err = flag(query, "passing")
	}
	s.filter = query.Get("filter")
	if s.filter != "" && err == nil {
		err = filter.CheckLimits(s.filter) // the rest is checked only if a body must be built
	}
	return s, err
}

// key is the same for two selections only if they pick the same.
func (s *selection) key() string {
	key := strconv.AppendBool(make([]byte, 0, 64), s.passing)
	for _, list := range [][]string{s.tags, s.nodeMeta, {s.near, s.filter}} {
		for _, text := range list {
			key = append(append(strconv.AppendInt(key, int64(len(text)), 10), ':'), text...)
		}
		key = append(key, ';')
	}
	return string(key)
}

// entries picks by everything but the filter, which needs an entry's JSON shape.
func (s *selection) entries(snapshot *views.Snapshot) []*views.Entry {
	var near, far []*views.Entry
	for entry := range snapshot.Entries() {
		switch {
		case !s.admits(entry.Entry):
		case s.near != "" && catalog.Fold(entry.Node.GetName()) == catalog.Fold(s.near):
			near = append(near, entry)
		default:
			far = append(far, entry)
		}
	}
	return append(near, far...)
}

func (s *selection) admits(entry *pb.Entry) bool {
	if s.passing && slices.ContainsFunc(entry.Checks, func(c *pb.Check) bool { return c.Status != pb.Status_PASSING }) {
		return false
	}
	for _, wanted := range s.tags {
		if !slices.ContainsFunc(entry.Service.GetTags(), func(tag string) bool { return strings.EqualFold(tag, wanted) }) {
			return false
		}
	}
	for _, pair := range s.nodeMeta {
		key, wanted, _ := strings.Cut(pair, ":")
		if value, found := entry.Node.GetMeta()[key]; !found || value != wanted {
			return false
		}
	}
	return true
}
