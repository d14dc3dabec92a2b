package api

import "encoding/json"

// Node is a machine in the catalog.
type Node struct {
	ID              string
	Node            string
	Address         string
	Datacenter      string
	TaggedAddresses map[string]string // null when empty
	Meta            map[string]string // null for an external node that has none
	Locality        *Locality         `json:",omitempty"`
	CreateIndex     uint64
	ModifyIndex     uint64
}

// Weights is an instance's share of traffic in each state.
type Weights struct {
	Passing int
	Warning int
}

// ServiceAddress is one of a service's tagged addresses.
type ServiceAddress struct {
	Address string
	Port    int
}

// ServicePort is one of a service's named ports.
type ServicePort struct {
	Name    string
	Port    int
	Default bool // of exactly one, whose number is also the service's Port
}

// Locality is where a node or an instance runs.
type Locality struct {
	Region string
	Zone   string
}

// AgentService is one instance of a service, on an agent or in the catalog.
type AgentService struct {
	ID                string
	Service           string
	Tags              []string          // [] when empty
	Meta              map[string]string // when empty, {} under /v1/agent and null elsewhere
	Port              int
	Ports             []ServicePort `json:",omitempty"`
	Address           string
	SocketPath        string                    `json:",omitempty"`
	TaggedAddresses   map[string]ServiceAddress `json:",omitempty"`
	Weights           Weights
	EnableTagOverride bool
	Locality          *Locality `json:",omitempty"`
	Datacenter        string    `json:",omitempty"` // only under /v1/agent
	ContentHash       string    `json:",omitempty"` // only from /v1/agent/service/ID
	CreateIndex       uint64    `json:",omitempty"` // only from the catalog
	ModifyIndex       uint64    `json:",omitempty"` // only from the catalog

	// The rest belongs to Consul features that Muster does not have. Clients may
	// send these fields in a CatalogRegistration; answers leave them out.

	Kind      string          `json:",omitempty"`
	Namespace string          `json:",omitempty"`
	Partition string          `json:",omitempty"`
	PeerName  string          `json:",omitempty"`
	Connect   json.RawMessage `json:",omitempty" bexpr:"-"`
	Proxy     json.RawMessage `json:",omitempty" bexpr:"-"`
	AI        json.RawMessage `json:",omitempty" bexpr:"-"`
}

// ServiceEntry is an instance with its node, its own checks and its node's.
type ServiceEntry struct {
	Node    Node
	Service AgentService
	Checks  []HealthCheck // [] when empty
}

// CatalogService is an instance and its node in one flat record.
type CatalogService struct {
	ID                       string // of the node
	Node                     string
	Address                  string
	Datacenter               string
	TaggedAddresses          map[string]string // null when empty
	NodeMeta                 map[string]string // null when empty
	ServiceKind              string            // always empty
	ServiceID                string
	ServiceName              string
	ServiceTags              []string // [] when empty
	ServiceAddress           string
	ServiceTaggedAddresses   map[string]ServiceAddress `json:",omitempty"`
	ServiceWeights           Weights
	ServiceMeta              map[string]string // {} when empty
	ServicePort              int
	ServicePorts             []ServicePort `json:",omitempty"`
	ServiceLocality          *Locality     `json:",omitempty"`
	ServiceSocketPath        string
	ServiceEnableTagOverride bool
	CreateIndex              uint64
	ModifyIndex              uint64
}

// CatalogNode is a node with its services by ID.
type CatalogNode struct {
	Node     Node
	Services map[string]AgentService // {} when empty
}

// NodeServices is a node with its services as a list.
type NodeServices struct {
	Node     *Node          // null for an unknown node
	Services []AgentService // null when empty
}
