// Package convert turns the API's JSON shapes into records, with Consul's defaults, and records
// back into JSON shapes. Every error wraps errkind.ErrInvalid and names the field at fault.
package convert

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/localstate"
)

const reservedMetaPrefix = "consul-"

// Source says where a definition came from.
type Source struct {
	// Token is what the item is synced with. In a config file, a definition's own Token comes first.
	Token        string
	FromConfig   bool
	AllowScripts bool
}

// withOwn is the Source of a definition that may name its own token.
func (s Source) withOwn(token string) Source {
	if s.FromConfig {
		s.Token = cmp.Or(token, s.Token)
	}
	return s
}

// Service returns the valid definition of one of an agent's services, with its checks.
func Service(reg *api.ServiceRegistration, source Source) (localstate.Service, error) {
	if reg.Name == "" {
		return localstate.Service{}, errkind.Invalidf("the service has no Name")
	}
	weights := cmp.Or(reg.Weights, &defaultWeights)
	record, err := serviceRecord(&api.AgentService{
		ID: StoredID(cmp.Or(reg.ID, reg.Name)), Service: reg.Name, Tags: reg.Tags, Meta: reg.Meta, Port: reg.Port, Address: reg.Address,
		SocketPath: reg.SocketPath, TaggedAddresses: withIPTags(reg), EnableTagOverride: reg.EnableTagOverride,
		Kind: reg.Kind, Namespace: reg.Namespace, Partition: reg.Partition,
		Connect: reg.Connect, Proxy: reg.Proxy, AI: reg.AI, Ports: reg.Ports, Locality: reg.Locality,
	}, *weights)
	if err != nil {
		return localstate.Service{}, err
	}

	source = source.withOwn(reg.Token)
	checks, err := serviceChecks(reg, record, source)
	if err != nil {
		return localstate.Service{}, err
	}
	service := localstate.Service{
		Definition: &pb.LocalService{Service: record, Token: source.Token, FromConfig: source.FromConfig},
		Checks:     checks,
	}
	if err := service.Validate(); err != nil {
		return localstate.Service{}, err
	}
	return service, nil
}

var defaultWeights = api.Weights{Passing: 1, Warning: 1}

func serviceRecord(s *api.AgentService, weights api.Weights) (*pb.Service, error) {
	if err := cmp.Or(refuseMesh(s), Scope(s.Namespace, s.Partition, s.PeerName)); err != nil {
		return nil, err
	}
	for key := range s.Meta {
		if strings.HasPrefix(key, reservedMetaPrefix) {
			return nil, errkind.Invalidf("Meta key %.64q starts with %q, which is reserved; rename it", key, reservedMetaPrefix)
		}
	}
	if s.SocketPath != "" && (s.Address != "" || s.Port != 0 || len(s.Ports) > 0) {
		return nil, errkind.Invalidf("SocketPath excludes Address and Port; give one or the other")
	}
	record := &pb.Service{
		Id: cmp.Or(s.ID, s.Service), Name: s.Service, Tags: s.Tags, Address: s.Address, Port: narrow(cmp.Or(s.Port, defaultPort(s.Ports))),
		SocketPath: s.SocketPath, Meta: s.Meta, EnableTagOverride: s.EnableTagOverride,
		PassingWeight: narrow(weights.Passing), WarningWeight: narrow(weights.Warning),
		TaggedAddresses: mapValues(s.TaggedAddresses, func(a api.ServiceAddress) *pb.ServiceAddress {
			return &pb.ServiceAddress{Address: a.Address, Port: narrow(a.Port)}
		}),
		Ports: mapSlice(s.Ports, func(p api.ServicePort) *pb.ServicePort {
			return &pb.ServicePort{Name: p.Name, Port: narrow(p.Port), Default: p.Default}
		}),
		Locality: Locality(s.Locality),
	}
	return record, catalog.ValidateService(record)
}

// defaultPort lets a client that knows only Port reach a service with several.
func defaultPort(ports []api.ServicePort) int {
	for _, port := range ports {
		if port.Default {
			return port.Port
		}
	}
	return 0
}

// Locality gives nil for one that says nothing.
func Locality(l *api.Locality) *pb.Locality {
	if l == nil || *l == (api.Locality{}) {
		return nil
	}
	return &pb.Locality{Region: l.Region, Zone: l.Zone}
}

// narrow keeps a number that is out of range out of range, for validation to find.
func narrow(n int) uint32 {
	if n < 0 || int64(n) > math.MaxUint32 {
		return math.MaxUint32
	}
	return uint32(n)
}

// withIPTags adds the tagged addresses that Consul derives from an IP address.
func withIPTags(reg *api.ServiceRegistration) map[string]api.ServiceAddress {
	ip, err := netip.ParseAddr(reg.Address)
	if err != nil {
		return reg.TaggedAddresses
	}
	family := "_ipv6"
	if ip.Unmap().Is4() {
		family = "_ipv4"
	}
	own := api.ServiceAddress{Address: reg.Address, Port: cmp.Or(reg.Port, defaultPort(reg.Ports))}
	tagged := map[string]api.ServiceAddress{"lan" + family: own, "wan" + family: own}
	maps.Copy(tagged, reg.TaggedAddresses)
	return tagged
}

func serviceChecks(reg *api.ServiceRegistration, service *pb.Service, source Source) ([]localstate.Check, error) {
	given := reg.Checks
	// Clients whose Check is not a pointer send an empty one for none.
	if reg.Check != nil && !reflect.ValueOf(*reg.Check).IsZero() {
		given = slices.Concat([]api.CheckRegistration{*reg.Check}, given)
	}
	if len(given) > catalog.MaxChecksPerService {
		return nil, errkind.Invalidf("the service has %d checks; the limit is %d", len(given), catalog.MaxChecksPerService)
	}
	checks := make([]localstate.Check, len(given))
	for i, check := range given {
		id := "service:" + cmp.Or(reg.ID, reg.Name)
		if len(given) > 1 {
			id = fmt.Sprintf("%s:%d", id, i+1)
		}
		check.ID = cmp.Or(check.ID, check.CheckID, id)
		check.Name = cmp.Or(check.Name, "Service '"+service.Name+"' check")
		check.ServiceID = cmp.Or(check.ServiceID, service.Id)
		var err error
		if checks[i], err = Check(&check, source); err != nil {
			return nil, err
		}
	}
	return checks, nil
}

// mapValues converts a map's values. An empty map gives nil.
func mapValues[From, To any](from map[string]From, convert func(From) To) map[string]To {
	if len(from) == 0 {
		return nil
	}
	to := make(map[string]To, len(from))
	for key, value := range from {
		to[key] = convert(value)
	}
	return to
}

// mapSlice converts a list's elements. An empty list gives nil.
func mapSlice[From, To any](from []From, convert func(From) To) []To {
	var to []To
	for _, value := range from {
		to = append(to, convert(value))
	}
	return to
}
