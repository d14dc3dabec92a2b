package agent

import (
	"context"
	"fmt"

	"github.com/muster-registry/muster/agent/certs"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/localstate"
)

// Validate applies to a configuration's node, services, checks and watches the rules that a starting agent would.
func Validate(c *config.Config) error {
	if err := catalog.ValidateNode(&pb.Node{Name: "any", Meta: c.NodeMeta, TaggedAddresses: c.TaggedAddresses}); err != nil {
		return err
	}
	if c.CheckOutputMaxSize > catalog.MaxOutputBytes {
		return fmt.Errorf("check_output_max_size is %d; the limit is %d", c.CheckOutputMaxSize, catalog.MaxOutputBytes)
	}
	for _, w := range c.Watches {
		if err := plan(w).Validate(); err != nil {
			return fmt.Errorf("%s: %w", w.Position, err)
		}
	}
	_, _, err := definitions(c)
	return err
}

func scriptsAllowed(c *config.Config, fromConfig bool) bool {
	return c.EnableScriptChecks || fromConfig && c.EnableLocalScriptChecks
}

func definitions(c *config.Config) (services []localstate.Service, checks []localstate.Check, err error) {
	source := func(token string) convert.Source {
		return convert.Source{Token: token, FromConfig: true, AllowScripts: scriptsAllowed(c, true)}
	}
	serviceIDs, checkIDs := uniqueIDs{}, uniqueIDs{}
	for _, defined := range c.Services {
		service, err := convert.Service(&defined.Registration, source(defined.Token))
		if err == nil {
			err = serviceIDs.add("service", service.Definition.Service.Id, defined.Position)
		}
		for i := 0; err == nil && i < len(service.Checks); i++ {
			err = checkIDs.add("check", service.Checks[i].Definition.Id, defined.Position)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", defined.Position, err)
		}
		services = append(services, service)
	}
	for _, defined := range c.Checks {
		check, err := convert.Check(&defined.Registration, source(defined.Token))
		if err == nil {
			err = checkIDs.add("check", check.Definition.Id, defined.Position)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", defined.Position, err)
		}
		checks = append(checks, check)
	}
	return services, checks, nil
}

type uniqueIDs map[string]config.Position

func (u uniqueIDs) add(kind, id string, position config.Position) error {
	if first, taken := u[id]; taken {
		return catalog.Invalidf("%s ID %q is already defined at %s; give each its own id", kind, id, first)
	}
	u[id] = position
	return nil
}

// define makes the node's services and checks from files those of c.
func (a *Agent) define(ctx context.Context, c *config.Config) error {
	services, checks, err := definitions(c)
	if err != nil {
		return err
	}
	return a.local.Reload(ctx, services, checks)
}

// Reload takes up the services, checks, watches, node meta, tokens, certificates and log level
// of a new configuration. Checks keep their status and deadline. If it fails, nothing has changed.
func (a *Agent) Reload(ctx context.Context) error {
	a.admin.Lock()
	defer a.admin.Unlock()
	if a.stopped.Err() != nil {
		return localstate.ErrClosed
	}
	c, set, err := a.reread()
	if err == nil {
		err = a.define(context.WithoutCancel(ctx), c)
	}
	if err != nil {
		a.logger.Error("the reload failed, and nothing has changed", "error", err)
		return fmt.Errorf("reload: %w", err)
	}
	a.latest.Store(c)
	a.certs.Store(set)
	a.loadTokens(c)
	a.local.SetNode(a.node(c))
	a.local.RetryRefused()
	if a.options.LogLevel != nil {
		a.options.LogLevel.Set(c.Log.Level)
	}
	a.logger.Info("reloaded the configuration")
	return a.restartWatches(c.Watches)
}

func (a *Agent) reread() (*config.Config, *certs.Set, error) {
	read := a.config
	if a.options.Reload != nil {
		var err error
		if read, err = a.options.Reload(); err != nil {
			return nil, nil, err
		}
	}
	// Everything else takes a restart.
	c := *a.config
	c.Services, c.Checks, c.Watches, c.NodeMeta, c.Log.Level = read.Services, read.Checks, read.Watches, read.NodeMeta, read.Log.Level
	c.ACL.Tokens, c.RPCTLS, c.HTTPSTLS = read.ACL.Tokens, read.RPCTLS, read.HTTPSTLS
	if err := Validate(&c); err != nil {
		return nil, nil, err
	}
	set, err := certs.Load(&c)
	return &c, set, err
}
