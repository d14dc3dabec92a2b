package httpapi

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/filter"
	"github.com/muster-registry/muster/internal/wake"
)

// rightsRecheck is how often a query that blocks on this agent's own state looks whether its token still works.
const rightsRecheck = 500 * time.Millisecond

func (c *call) localServices() error {
	var services []api.AgentService
	for _, service := range c.Local.Services() {
		if c.mayRead(acl.Service, service.Name) {
			services = append(services, c.render.LocalService(service))
		}
	}
	services, err := filter.Apply(services, c.query.Get("filter"))
	if err != nil {
		return err
	}
	return c.reply(servicesByID(services))
}

func (c *call) localChecks() error {
	matches, err := filter.Compile[api.AgentCheck](c.query.Get("filter"))
	if err != nil {
		return err
	}
	checks := map[string]api.AgentCheck{}
	for _, state := range c.Local.Checks() {
		resource, name := acl.Node, c.Config.NodeName
		if state.Service != nil {
			resource, name = acl.Service, state.Service.Name
		}
		if check := c.render.LocalCheck(state); c.mayRead(resource, name) && matches(check) {
			checks[check.CheckID] = check
		}
	}
	return c.reply(checks)
}

// localService blocks for as long as the service has the hash that the request names.
func (c *call) localService() error {
	wait, err := parseWait(c.query, &c.Config.HTTP)
	if err != nil {
		return err
	}
	known := c.query.Get("hash")
	if known != "" {
		if err := c.block(); err != nil {
			return err
		}
		defer c.unblock()
	}
	waiting, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	for {
		changed := c.Local.Changed()
		record := c.Local.Service(convert.StoredID(c.subject))
		if record == nil {
			return statusf(http.StatusNotFound, "unknown service ID %q; give the ID that it was registered with, not its name", c.subject)
		}
		if err := c.caller.Rights.Require(acl.Service, record.Name, acl.Read); err != nil {
			return err
		}
		if hash := strconv.FormatUint(catalog.HashService(record), 16); hash != known || waiting.Err() != nil {
			service := c.render.LocalService(record)
			service.ContentHash = hash
			c.w.Header().Set(headerContentHash, hash)
			return c.reply(service)
		}
		wake.Wait(waiting, changed, rightsRecheck)
		if err := c.ruledOut(); err != nil {
			return err
		}
		if err := byItem(c); err != nil {
			return err
		}
	}
}

func (c *call) syncStatus() error {
	status := api.SyncStatus{Items: []api.SyncItem{}}
	status.Server, status.LastContact = c.Servers.LastContact()
	for _, item := range c.Local.SyncStatus() {
		// An item with no service's name may be one that awaits removal, so node:read is not enough.
		resource, name := acl.Agent, c.Config.NodeName
		if item.ServiceName != "" {
			resource, name = acl.Service, item.ServiceName
		}
		if c.mayRead(resource, name) {
			status.Items = append(status.Items, item.SyncItem)
		}
	}
	return c.reply(status)
}
