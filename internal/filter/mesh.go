package filter

import (
	"reflect"

	"github.com/muster-registry/muster/api"
)

type fieldOf struct {
	owner reflect.Type
	name  string
}

// meshFields are the fields of Consul's service mesh. Clients filter on them to leave proxies
// out, and every service here has the values of one that is no part of a mesh.
var meshFields = map[fieldOf]reflect.Value{
	{reflect.TypeFor[api.AgentService](), "Connect"}:          reflect.ValueOf(connect{}),
	{reflect.TypeFor[api.AgentService](), "Proxy"}:            reflect.ValueOf(proxy{}),
	{reflect.TypeFor[api.CatalogService](), "ServiceConnect"}: reflect.ValueOf(connect{}),
	{reflect.TypeFor[api.CatalogService](), "ServiceProxy"}:   reflect.ValueOf(proxy{}),
}

type connect struct{ Native bool }

type proxy struct {
	DestinationServiceName, DestinationServiceID string
	LocalServiceAddress, LocalServiceSocketPath  string
	LocalServicePort                             int
	Mode                                         string
	MeshGateway                                  meshGateway
	Upstreams                                    []upstream
	TransparentProxy                             struct {
		OutboundListenerPort int
		DialedDirectly       bool
	}
	Expose struct{ Checks bool }
}

type upstream struct {
	DestinationType, DestinationName                            string
	DestinationNamespace, DestinationPartition, DestinationPeer string
	Datacenter, LocalBindAddress, LocalBindSocketPath           string
	LocalBindPort                                               int
	MeshGateway                                                 meshGateway
}

type meshGateway struct{ Mode string }
