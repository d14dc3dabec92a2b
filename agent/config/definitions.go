package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
)

// takeDefinitions moves the services, checks and watches of the source just merged into the config.
func (b *builder) takeDefinitions(file string) error {
	for _, kind := range []struct {
		key   string
		nodes *[]document.Node
		add   func(*document.Node, Position) error
	}{
		{"service", &b.keys.Services, b.addService},
		{"check", &b.keys.Checks, b.addCheck},
		{"watches", &b.keys.Watches, b.addWatch},
	} {
		for _, n := range *kind.nodes {
			if err := kind.add(&n, Position{file, n.Line}); err != nil {
				return inSource(file, kind.key, err)
			}
		}
		*kind.nodes = nil
	}
	return nil
}

func faultAt(n *document.Node, format string, args ...any) error {
	return &document.Error{Line: n.Line, Problem: fmt.Sprintf(format, args...)}
}

func (b *builder) addService(n *document.Node, position Position) error {
	var checks int
	service := Service{Position: position}
	for _, member := range n.Children {
		if document.FoldKey(member.Key) == "check" {
			checks += len(blocksOf(member))
		}
	}
	for i := range n.Children {
		member := &n.Children[i]
		switch key := document.FoldKey(member.Key); key {
		case "check", "checks":
			if checks > 1 {
				member.Key = "checks" // several check blocks are several checks, not parts of one
			}
			for _, check := range blocksOf(*member) {
				if err := requireUnits(&check); err != nil {
					return err
				}
			}
		case "weights":
			if member.Kind != document.Null {
				service.Registration.Weights = &api.Weights{Passing: 1, Warning: 1} // for the one that is left out
			}
		case "connect":
			if err := b.unsupported(key, member, Position{position.File, member.Line}); err != nil {
				return err
			}
			member.Kind = document.Null
		}
	}
	if err := n.Decode(&service.Registration); err != nil {
		return err
	}
	if service.Registration.Name == "" {
		return faultAt(n, "needs a name")
	}
	service.Token = service.Registration.Token
	b.config.Services = append(b.config.Services, service)
	return nil
}

func blocksOf(n document.Node) []document.Node {
	if n.Kind == document.List {
		return n.Children
	}
	return []document.Node{n}
}

// requireUnits refuses `ttl = 30`. The API reads a bare number as nanoseconds, which no person means.
func requireUnits(check *document.Node) error {
	durations := []string{"ttl", "interval", "timeout", "deregistercriticalserviceafter"}
	for _, member := range check.Children {
		if member.Kind == document.Number && slices.Contains(durations, document.FoldKey(member.Key)) {
			return faultAt(&member, `%s needs a unit, as in "30s"`, member.Key)
		}
	}
	return nil
}

func (b *builder) addCheck(n *document.Node, position Position) error {
	check := Check{Position: position}
	if err := requireUnits(n); err != nil {
		return err
	}
	if err := n.Decode(&check.Registration); err != nil {
		return err
	}
	if check.id() == "" {
		return faultAt(n, "needs a name or an id")
	}
	check.Token = check.Registration.Token
	b.config.Checks = append(b.config.Checks, check)
	return nil
}

func (s Service) id() string { return cmp.Or(s.Registration.ID, s.Registration.Name) }
func (c Check) id() string {
	return cmp.Or(c.Registration.ID, c.Registration.CheckID, c.Registration.Name)
}

// dropReplaced keeps the last definition of each ID, as Consul does, and says so.
func (b *builder) dropReplaced() {
	c := b.config
	c.Services = keepLast(b, "service", c.Services, func(s Service) (string, Position) { return s.id(), s.Position })
	c.Checks = keepLast(b, "check", c.Checks, func(c Check) (string, Position) { return c.id(), c.Position })
}

func keepLast[T any](b *builder, kind string, definitions []T, identify func(T) (string, Position)) []T {
	var kept []T
	places := map[string]int{}
	for _, definition := range definitions {
		id, position := identify(definition)
		if place, seen := places[id]; seen {
			_, earlier := identify(kept[place])
			b.warnAt(position, fmt.Sprintf("%s %q replaces the one at %s; give each its own id to keep both", kind, id, earlier))
			kept[place] = definition
		} else {
			places[id] = len(kept)
			kept = append(kept, definition)
		}
	}
	return kept
}
