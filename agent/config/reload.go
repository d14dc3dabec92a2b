package config

import (
	"maps"
	"slices"
)

// Reloaded returns what an agent that runs with c runs with once it has read its files again, and
// the keys, in order, whose new values it cannot take up without a restart.
func (c *Config) Reloaded(read *Config) (next *Config, restartKeys []string) {
	next = new(*c)
	next.Services, next.Checks, next.Watches = read.Services, read.Checks, read.Watches
	next.NodeMeta, next.Locality, next.Log.Level = read.NodeMeta, read.Locality, read.Log.Level
	next.RPCTLS, next.HTTPSTLS = read.RPCTLS, read.HTTPSTLS
	next.EnableScriptChecks, next.EnableLocalScriptChecks = read.EnableScriptChecks, read.EnableLocalScriptChecks
	next.EnableAgentTLSForChecks = read.EnableAgentTLSForChecks
	next.EnableDebug, next.DisableUI = read.EnableDebug, read.DisableUI
	next.HTTP.ResponseHeaders, next.HTTP.BlockEndpoints = read.HTTP.ResponseHeaders, read.HTTP.BlockEndpoints
	next.HTTP.AllowWriteFrom, next.HTTP.AllowedHosts = read.HTTP.AllowWriteFrom, read.HTTP.AllowedHosts
	next.HTTP.DefaultQueryTime, next.HTTP.MaxQueryTime = read.HTTP.DefaultQueryTime, read.HTTP.MaxQueryTime
	next.Limits.Requests = read.Limits.Requests
	next.ACL = c.ACL.reloaded(read.ACL)

	changed := slices.Concat(ownChanges(next, read), derivedChanges(next, read))
	for _, change := range changed {
		if change.differs {
			restartKeys = append(restartKeys, change.key)
		}
	}
	slices.Sort(restartKeys)
	return next, slices.Compact(restartKeys)
}

func (a ACL) reloaded(read ACL) ACL {
	if a.Enabled && !read.Enabled {
		// A lost file would otherwise open the agent all the same, through the default of default_policy.
		return a
	}
	read.EnableTokenPersistence = a.EnableTokenPersistence
	if a.Enabled {
		read.Tokens.InitialManagement = a.Tokens.InitialManagement // it is created when ACLs are turned on
	}
	return read
}

// change says whether a key has another value in the files than in the running agent.
type change struct {
	key     string
	differs bool
}

func ownChanges(a, b *Config) (changes []change) {
	after := b.settings()
	for i, before := range a.settings() {
		changes = append(changes, change{before.key, before.value != after[i].value})
	}
	return changes
}

// derivedChanges does not name a key for the change of another that its default comes from.
func derivedChanges(a, b *Config) []change {
	followsBind := a.AdvertiseAddr == a.BindAddr && b.AdvertiseAddr == b.BindAddr
	leaveFollowsRole := a.LeaveOnTerminate != a.Server && b.LeaveOnTerminate != b.Server
	skipFollowsRole := a.SkipLeaveOnInterrupt == a.Server && b.SkipLeaveOnInterrupt == b.Server
	quorumFollowsExpect := int(a.Autopilot.MinQuorum) == a.BootstrapExpect && int(b.Autopilot.MinQuorum) == b.BootstrapExpect
	return slices.Concat(
		[]change{
			{"advertise_addr", a.AdvertiseAddr != b.AdvertiseAddr && !followsBind},
			{"leave_on_terminate", a.LeaveOnTerminate != b.LeaveOnTerminate && !leaveFollowsRole},
			{"skip_leave_on_interrupt", a.SkipLeaveOnInterrupt != b.SkipLeaveOnInterrupt && !skipFollowsRole},
			{"autopilot.min_quorum", a.Autopilot.MinQuorum != b.Autopilot.MinQuorum && !quorumFollowsExpect},
		},
		listenerChanges("http", a.HTTPAddrs, b.HTTPAddrs, a.ClientAddr != b.ClientAddr),
		listenerChanges("https", a.HTTPSAddrs, b.HTTPSAddrs, a.ClientAddr != b.ClientAddr),
		tagChanges(a, b),
	)
}

func listenerChanges(scheme string, a, b []ListenAddr, clientAddrChanged bool) []change {
	if len(a) == 0 || len(b) == 0 {
		return []change{{"ports." + scheme, len(a) != len(b)}}
	}
	sameHost := func(a, b ListenAddr) bool { return a.Socket == b.Socket && a.TCP.Addr() == b.TCP.Addr() }
	portA, portB := TCPPort(a), TCPPort(b)
	return []change{
		{"addresses." + scheme, !slices.EqualFunc(a, b, sameHost) && !clientAddrChanged},
		{"ports." + scheme, portA != portB && portA >= 0 && portB >= 0},
	}
}

// TCPPort is the port of some addresses, or -1 if there are only sockets.
func TCPPort(addrs []ListenAddr) int {
	for _, addr := range addrs {
		if addr.Socket == "" {
			return int(addr.TCP.Port())
		}
	}
	return -1
}

// tagSources gives, for each tagged address that Load fills, its key and the tag that it otherwise follows.
var tagSources = map[string]struct{ key, follows string }{
	"wan":      {"advertise_addr_wan", "lan"},
	"lan_ipv4": {"advertise_addr_ipv4", "lan"},
	"lan_ipv6": {"advertise_addr_ipv6", "lan"},
	"wan_ipv4": {"advertise_addr_wan_ipv4", "wan"},
	"wan_ipv6": {"advertise_addr_wan_ipv6", "wan"},
}

func tagChanges(a, b *Config) (changes []change) {
	tags := slices.AppendSeq(slices.Collect(maps.Keys(a.TaggedAddresses)), maps.Keys(b.TaggedAddresses))
	for _, tag := range tags {
		key := "tagged_addresses"
		if source, filled := tagSources[tag]; filled {
			key = source.key
		}
		changes = append(changes, change{key, a.ownTag(tag) != b.ownTag(tag)})
	}
	return changes
}

// ownTag returns a tagged address, or "" if it only repeats the address that it follows.
func (c *Config) ownTag(tag string) string {
	address := c.TaggedAddresses[tag]
	if source, filled := tagSources[tag]; filled && address == c.TaggedAddresses[source.follows] {
		return ""
	}
	if tag == "lan" && address == c.AdvertiseAddr.String() {
		return ""
	}
	return address
}
