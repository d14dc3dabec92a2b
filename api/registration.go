package api

import "encoding/json"

// ServiceRegistration defines a service on an agent, in a request or a config file.
type ServiceRegistration struct {
	ID                string                    `json:",omitempty"` // defaults to Name
	Name              string                    `json:",omitempty"`
	Tags              []string                  `json:",omitempty"`
	Address           string                    `json:",omitempty"` // empty means the node's address
	Port              int                       `json:",omitempty"`
	Ports             []ServicePort             `json:",omitempty"`
	Locality          *Locality                 `json:",omitempty"`
	SocketPath        string                    `json:",omitempty"`
	TaggedAddresses   map[string]ServiceAddress `json:",omitempty"`
	Meta              map[string]string         `json:",omitempty"`
	Weights           *Weights                  `json:",omitempty"`
	EnableTagOverride bool                      `json:",omitempty"`
	Check             *CheckRegistration        `json:",omitempty"`
	Checks            []CheckRegistration       `json:",omitempty"`
	// Token is the ACL token that the service is synced with.
	Token string `json:",omitempty"`

	// The rest belongs to Consul features that Muster does not have. The fields
	// exist so that the agent can refuse or ignore each by name.

	Kind      string          `json:",omitempty"`
	Namespace string          `json:",omitempty"`
	Partition string          `json:",omitempty"`
	Connect   json.RawMessage `json:",omitempty"`
	Proxy     json.RawMessage `json:",omitempty"`
	AI        json.RawMessage `json:",omitempty"`
}

// CheckRegistration defines a check, on its own or inside a service. Set one of
// TTL, HTTP, TCP, UDP, GRPC, Args or the Alias fields; the probes need Interval.
type CheckRegistration struct {
	// ID and CheckID mean the same. By custom a check on its own uses the first,
	// and one inside a service the second.
	ID        string `json:",omitempty"`
	CheckID   string `json:",omitempty"`
	Name      string `json:",omitempty"`
	ServiceID string `json:",omitempty"` // empty for a check of the whole node
	Token     string `json:",omitempty"`
	Status    string `json:",omitempty"` // before the first result; defaults to critical
	Notes     string `json:",omitempty"`

	TTL      Duration `json:",omitempty"`
	Interval Duration `json:",omitempty" alias:"IntervalDuration"`
	Timeout  Duration `json:",omitempty" alias:"TimeoutDuration"`

	HTTP             string              `json:",omitempty"`
	Method           string              `json:",omitempty"`
	Header           map[string][]string `json:",omitempty"`
	Body             string              `json:",omitempty"`
	DisableRedirects bool                `json:",omitempty"`

	TCP        string `json:",omitempty"`
	TCPUseTLS  bool   `json:",omitempty"`
	UDP        string `json:",omitempty"`
	GRPC       string `json:",omitempty"` // host:port, or host:port/service
	GRPCUseTLS bool   `json:",omitempty"`

	TLSServerName string `json:",omitempty"`
	TLSSkipVerify bool   `json:",omitempty"`

	Args []string `json:",omitempty" alias:"ScriptArgs"`

	AliasNode    string `json:",omitempty"`
	AliasService string `json:",omitempty"`

	SuccessBeforePassing           int      `json:",omitempty"`
	FailuresBeforeWarning          int      `json:",omitempty"`
	FailuresBeforeCritical         int      `json:",omitempty"`
	DeregisterCriticalServiceAfter Duration `json:",omitempty" alias:"DeregisterCriticalServiceAfterDuration"`
	OutputMaxSize                  int      `json:",omitempty"`

	// The rest belongs to Consul features that Muster does not have. The fields
	// exist so that the agent can refuse or ignore each by name.

	Script            string `json:",omitempty"`
	Shell             string `json:",omitempty"`
	DockerContainerID string `json:",omitempty"`
	H2PING            string `json:",omitempty"`
	H2PingUseTLS      bool   `json:",omitempty"`
	OSService         string `json:",omitempty"`
	Namespace         string `json:",omitempty"`
	Partition         string `json:",omitempty"`
}

// CheckUpdate is one heartbeat of a TTL check.
type CheckUpdate struct {
	Status string
	Output string
}

// CatalogRegistration writes an external node, and optionally a service and
// checks on it, straight to the catalog.
type CatalogRegistration struct {
	ID              string `json:",omitempty"`
	Node            string
	Address         string
	Datacenter      string            `json:",omitempty"`
	TaggedAddresses map[string]string `json:",omitempty"`
	NodeMeta        map[string]string `json:",omitempty"`
	Locality        *Locality         `json:",omitempty"`
	Service         *AgentService     `json:",omitempty"`
	Check           *HealthCheck      `json:",omitempty"`
	Checks          []HealthCheck     `json:",omitempty"`
	// SkipNodeUpdate leaves the record of a node that exists as it is.
	SkipNodeUpdate bool         `json:",omitempty"`
	WriteRequest   WriteRequest `json:",omitzero"`

	// These belong to Consul features that Muster does not have.

	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
	PeerName  string `json:",omitempty"`
}

// CatalogDeregistration removes a check, a service with its checks, or, when
// it names neither, the whole node.
type CatalogDeregistration struct {
	Node         string
	Address      string       `json:",omitempty"` // sent by some clients; has no effect
	Datacenter   string       `json:",omitempty"`
	ServiceID    string       `json:",omitempty"`
	CheckID      string       `json:",omitempty"`
	WriteRequest WriteRequest `json:",omitzero"`

	// These belong to Consul features that Muster does not have.

	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
}

// WriteRequest is where some clients put the ACL token of a catalog write.
type WriteRequest struct {
	Token string
}
