package httpapi

import (
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// The handlers here change the agent's own services and checks. localstate authorises each change.

func (c *call) source() convert.Source {
	return convert.Source{Token: c.secret, AllowScripts: c.Config.EnableScriptChecks}
}

func (c *call) registerService() error {
	replace, err := flag(c.query, "replace-existing-checks")
	if err != nil {
		return err
	}
	body, err := decode[api.ServiceRegistration](c)
	if err != nil {
		return err
	}
	service, err := convert.Service(body, c.source())
	if err != nil {
		return err
	}
	return c.Local.AddService(c.ctx, c.caller, service, replace)
}

func (c *call) deregisterService() error {
	return c.Local.RemoveService(c.ctx, c.caller, convert.StoredID(c.subject))
}

func (c *call) registerCheck() error {
	body, err := decode[api.CheckRegistration](c)
	if err != nil {
		return err
	}
	check, err := convert.Check(body, c.source())
	if err != nil {
		return err
	}
	return c.Local.AddCheck(c.ctx, c.caller, check)
}

func (c *call) deregisterCheck() error { return c.Local.RemoveCheck(c.ctx, c.caller, c.subject) }

func beat(status pb.Status) step {
	return func(c *call) error { return c.Local.Beat(c.ctx, c.caller, c.subject, status, c.query.Get("note")) }
}

func (c *call) updateCheck() error {
	output := document.FreeText{Paths: [][]string{{"Output"}}, CutTo: c.Config.CheckOutputMaxSize}
	update, err := decodeReport[api.CheckUpdate](c, output)
	if err != nil {
		return err
	}
	status, err := convert.Status(update.Status)
	if err != nil {
		return err
	}
	return c.Local.Beat(c.ctx, c.caller, c.subject, status, update.Output)
}

// maintenance is for the service in the path or, with none, for the node.
func (c *call) maintenance() error {
	if c.query.Get("enable") == "" {
		return errkind.Invalidf("the parameter enable is missing; give enable=true or enable=false")
	}
	enable, err := flag(c.query, "enable")
	if err != nil {
		return err
	}
	return c.Local.SetMaintenance(c.ctx, c.caller, convert.StoredID(c.subject), enable, c.query.Get("reason"))
}
