package api

import (
	"encoding/json"
	"time"
)

// MemberStatus is what gossip believes of a member.
type MemberStatus int

// The values are Serf's.
const (
	MemberNone MemberStatus = iota
	MemberAlive
	MemberLeaving
	MemberLeft
	MemberFailed
)

// String returns the word that `muster members` prints.
func (s MemberStatus) String() string {
	switch s {
	case MemberAlive:
		return "alive"
	case MemberLeaving:
		return "leaving"
	case MemberLeft:
		return "left"
	case MemberFailed:
		return "failed"
	default:
		return "none"
	}
}

// Member is a node as gossip sees it.
type Member struct {
	Name        string
	Addr        string
	Port        uint16
	Tags        map[string]string
	Status      MemberStatus
	ProtocolMin uint8
	ProtocolMax uint8
	ProtocolCur uint8
	DelegateMin uint8
	DelegateMax uint8
	DelegateCur uint8
}

// Self is what an agent says of itself.
type Self struct {
	Config SelfConfig
	// DebugConfig is an object with the running value of each config key, such as "acl.enabled", with secrets hidden.
	// It also has those of Consul's keys that tools read, such as "BindAddr".
	DebugConfig json.RawMessage `json:",omitempty"`
	Member      Member
	Stats       map[string]map[string]string // by section, as `muster info` prints them
	Meta        map[string]string            // {} when empty
}

// SelfConfig is the stable part of an agent's configuration.
type SelfConfig struct {
	Datacenter        string
	PrimaryDatacenter string
	NodeName          string
	NodeID            string
	Revision          string
	Server            bool
	Version           string // the level of Consul's API that the agent serves
	MusterVersion     string
}

// Version identifies an agent's build.
type Version struct {
	SHA           string
	BuildDate     string
	HumanVersion  string // the level of Consul's API that the agent serves
	FIPS          string // always empty
	MusterVersion string
}

// Host describes an agent's machine. A part that could not be read is null,
// and Errors says why.
type Host struct {
	Host           *HostSystem
	CPU            []HostCPU
	Memory         *HostMemory
	Disk           *HostDisk
	CollectionTime int64 // in nanoseconds since 1970
	Errors         []string
}

// HostSystem names a machine and its operating system.
type HostSystem struct {
	Hostname      string `json:"hostname"`
	OS            string `json:"os"`
	KernelArch    string `json:"kernelArch"`
	KernelVersion string `json:"kernelVersion,omitempty"`
	Uptime        uint64 `json:"uptime,omitempty"` // in seconds
}

// HostCPU is one logical processor.
type HostCPU struct {
	CPU       int    `json:"cpu"`
	Cores     int    `json:"cores"`
	ModelName string `json:"modelName,omitempty"`
}

// HostMemory is a machine's memory, in bytes.
type HostMemory struct {
	Total       uint64  `json:"total"`
	Available   uint64  `json:"available"`
	Used        uint64  `json:"used"`
	UsedPercent float64 `json:"usedPercent"`
}

// HostDisk is the space on one file system, in bytes.
type HostDisk struct {
	Path        string  `json:"path"`
	Total       uint64  `json:"total"`
	Free        uint64  `json:"free"`
	Used        uint64  `json:"used"`
	UsedPercent float64 `json:"usedPercent"`
}

// The kinds of SyncItem.
const (
	SyncKindService = "service"
	SyncKindCheck   = "check"
)

// The states of a SyncItem.
const (
	SyncSynced  = "synced"  // the catalog has it
	SyncPending = "pending" // it has not reached a server yet
	SyncRefused = "refused" // a server turned it down; it is retried
)

// SyncStatus says how much of an agent's state the catalog has.
type SyncStatus struct {
	Items       []SyncItem // [] when empty
	LastContact time.Time  `json:",omitzero"` // with any server
	Server      string     // the name of that server
}

// SyncItem is the progress of one service or check towards the catalog.
type SyncItem struct {
	ID          string
	Kind        string
	State       string
	Error       string // why it was refused
	Attempts    int
	LastAttempt time.Time `json:",omitzero"`
	LastSynced  time.Time `json:",omitzero"`
	NextAttempt time.Time `json:",omitzero"`
}

// Keyring lists the gossip keys of one pool.
type Keyring struct {
	WAN         bool
	Datacenter  string
	Segment     string
	Messages    map[string]string `json:",omitempty"` // trouble, by node
	Keys        map[string]int    // how many nodes hold each key
	PrimaryKeys map[string]int    // how many nodes encrypt with each key
	NumNodes    int
}

// KeyringRequest names a gossip key, in base64.
type KeyringRequest struct {
	Key string
}
