package api

import (
	"encoding/json"
	"time"
)

// The statuses of a check.
const (
	StatusPassing  = "passing"
	StatusWarning  = "warning"
	StatusCritical = "critical"
	// StatusMaintenance appears only as the AggregatedStatus of a LocalHealth.
	StatusMaintenance = "maintenance"
	// StatusAny selects every check in a query by state.
	StatusAny = "any"
)

// The IDs of the checks that Muster itself adds.
const (
	SerfCheckID              = "serfHealth"
	NodeMaintenanceID        = "_node_maintenance"
	ServiceMaintenancePrefix = "_service_maintenance:" // followed by the service's ID
)

// HealthCheck is a check with its latest result, on an agent or in the catalog.
type HealthCheck struct {
	Node        string
	CheckID     string
	Name        string
	Status      string
	Notes       string
	Output      string
	ServiceID   string
	ServiceName string
	ServiceTags []string // [] when empty
	Type        string
	Interval    string // of a probe, such as "10s"; otherwise empty
	Timeout     string // of a probe; otherwise empty
	ExposedPort int    // always zero
	Definition  CheckDefinition
	CreateIndex uint64
	ModifyIndex uint64

	// LastHeartbeat and ExpiresAt are set for a TTL check, by the agent that owns it.
	LastHeartbeat time.Time `json:",omitzero" bexpr:"-"`
	ExpiresAt     time.Time `json:",omitzero" bexpr:"-"`

	// These belong to Consul features that Muster does not have. Clients may send
	// them in a CatalogRegistration; answers leave them out.

	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
	PeerName  string `json:",omitempty"`
}

// AgentCheck is a check as its own agent lists it.
type AgentCheck = HealthCheck

// CheckDefinition tells an outside monitor how to probe an external node. The
// catalog stores it and runs nothing. It is empty for the checks of agents.
type CheckDefinition struct {
	Interval                       Duration            `json:",omitempty"`
	Timeout                        Duration            `json:",omitempty"`
	DeregisterCriticalServiceAfter Duration            `json:",omitempty"`
	TTL                            Duration            `json:",omitempty"`
	HTTP                           string              `json:",omitempty"`
	Method                         string              `json:",omitempty"`
	Header                         map[string][]string `json:",omitempty"`
	Body                           string              `json:",omitempty"`
	DisableRedirects               bool                `json:",omitempty"`
	TLSServerName                  string              `json:",omitempty"`
	TLSSkipVerify                  bool                `json:",omitempty"`
	TCP                            string              `json:",omitempty"`
	TCPUseTLS                      bool                `json:",omitempty"`
	UDP                            string              `json:",omitempty"`
	GRPC                           string              `json:",omitempty"`
	GRPCUseTLS                     bool                `json:",omitempty"`
	H2PING                         string              `json:",omitempty"`
	H2PingUseTLS                   bool                `json:",omitempty"`
	OSService                      string              `json:",omitempty"`
	ScriptArgs                     []string            `json:",omitempty" alias:"Args"`
	DockerContainerID              string              `json:",omitempty"`
	Shell                          string              `json:",omitempty"`
	AliasNode                      string              `json:",omitempty"`
	AliasService                   string              `json:",omitempty"`
	OutputMaxSize                  int                 `json:",omitempty"`
	SessionName                    string              `json:",omitempty"`

	// Some clients send the durations under these names. Answers leave them out.
	IntervalDuration                       Duration `json:",omitempty" bexpr:"-"`
	TimeoutDuration                        Duration `json:",omitempty" bexpr:"-"`
	DeregisterCriticalServiceAfterDuration Duration `json:",omitempty" bexpr:"-"`
}

// LocalHealth is an agent's own verdict on one of its instances.
type LocalHealth struct {
	AggregatedStatus string
	Service          *AgentService // null for an unknown ID
	Checks           []HealthCheck // the instance's and the node's; null for an unknown ID
}

// MarshalJSON writes checks as Consul does on the local health routes alone:
// no tags is null, and an empty definition has its fields spelled out.
func (h LocalHealth) MarshalJSON() ([]byte, error) {
	type definition struct {
		Interval, Timeout, DeregisterCriticalServiceAfter Duration
		HTTP, Method, Body, TCP                           string
		Header                                            map[string][]string
		TLSSkipVerify                                     bool
	}
	type check struct {
		HealthCheck
		Definition definition
	}
	var checks []check
	if h.Checks != nil {
		checks = make([]check, 0, len(h.Checks))
	}
	for _, c := range h.Checks {
		if len(c.ServiceTags) == 0 {
			c.ServiceTags = nil
		}
		checks = append(checks, check{HealthCheck: c})
	}
	return json.Marshal(struct {
		AggregatedStatus string
		Service          *AgentService
		Checks           []check
	}{h.AggregatedStatus, h.Service, checks})
}
