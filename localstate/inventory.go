package localstate

import (
	"maps"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

// check is a definition with its last result. It does not change: a new result makes a new check.
type check struct {
	*pb.LocalCheck
	result result
}

func (c *check) isTTL() bool { return c != nil && c.Definition.GetType() == pb.CheckType_TTL }

func (c *check) isProbed() bool {
	return c != nil && !c.isTTL() && c.Definition.GetType() != pb.CheckType_MAINTENANCE
}

func (c *check) isAlias() bool { return c != nil && c.Definition.GetType() == pb.CheckType_ALIAS }

func (c *check) with(r result) *check { return &check{c.LocalCheck, r} }

// inventory is a node's services and checks.
type inventory struct {
	services map[string]*pb.LocalService
	checks   map[string]*check
	owned    map[string]map[string]struct{} // check IDs by service ID, or by "" for the node's own
}

func newInventory() *inventory {
	return &inventory{services: map[string]*pb.LocalService{}, checks: map[string]*check{}, owned: map[string]map[string]struct{}{}}
}

// setService stores a service, or removes it if it is nil.
func (v *inventory) setService(id string, service *pb.LocalService) {
	v.services[id] = service
	if service == nil {
		delete(v.services, id)
	}
}

// setCheck stores a check, or removes it if it is nil.
func (v *inventory) setCheck(id string, c *check) {
	old := v.checks[id]
	if old != nil && c != nil && c.ServiceId == old.ServiceId {
		v.checks[id] = c
		return
	}
	if old != nil {
		delete(v.owned[old.ServiceId], id)
		if len(v.owned[old.ServiceId]) == 0 {
			delete(v.owned, old.ServiceId)
		}
	}
	if c == nil {
		delete(v.checks, id)
		return
	}
	v.checks[id] = c
	if v.owned[c.ServiceId] == nil {
		v.owned[c.ServiceId] = map[string]struct{}{}
	}
	v.owned[c.ServiceId][id] = struct{}{}
}

// checksOf lists, in order, the IDs of a service's checks.
func (v *inventory) checksOf(serviceID string) []string {
	return slices.Sorted(maps.Keys(v.owned[serviceID]))
}
