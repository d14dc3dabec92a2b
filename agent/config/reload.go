package config

import (
	"bytes"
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

	changed := slices.Concat(nodeChanges(next, read), addressChanges(next, read), clusterChanges(next, read), aclChanges(next.ACL, read.ACL))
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

func nodeChanges(a, b *Config) []change {
	return []change{
		{"-dev", a.Dev != b.Dev},
		{"node_name", a.NodeName != b.NodeName},
		{"node_id", a.NodeID != b.NodeID},
		{"datacenter", a.Datacenter != b.Datacenter},
		{"domain", a.Domain != b.Domain},
		{"data_dir", a.DataDir != b.DataDir},
		{"pid_file", a.PIDFile != b.PIDFile},
		{"server_name", a.ServerName != b.ServerName},
		{"check_update_interval", a.CheckUpdateInterval != b.CheckUpdateInterval},
		{"check_output_max_size", a.CheckOutputMaxSize != b.CheckOutputMaxSize},
		{"http_config.max_header_bytes", a.HTTP.MaxHeaderBytes != b.HTTP.MaxHeaderBytes},
		{"http_config.read_header_timeout", a.HTTP.ReadHeaderTimeout != b.HTTP.ReadHeaderTimeout},
		{"http_config.read_timeout", a.HTTP.ReadTimeout != b.HTTP.ReadTimeout},
		{"http_config.idle_timeout", a.HTTP.IdleTimeout != b.HTTP.IdleTimeout},
		{"limits.http_max_conns_per_client", a.Limits.HTTPMaxConnsPerClient != b.Limits.HTTPMaxConnsPerClient},
		{"limits.rpc_max_conns_per_client", a.Limits.RPCMaxConnsPerClient != b.Limits.RPCMaxConnsPerClient},
		{"limits.https_handshake_timeout", a.Limits.HTTPSHandshakeTimeout != b.Limits.HTTPSHandshakeTimeout},
		{"limits.rpc_handshake_timeout", a.Limits.RPCHandshakeTimeout != b.Limits.RPCHandshakeTimeout},
		{"limits.open_files", a.Limits.OpenFiles != b.Limits.OpenFiles},
		{"log_json", a.Log.JSON != b.Log.JSON},
		{"log_file", a.Log.File != b.Log.File},
		{"log_rotate_duration", a.Log.RotateDuration != b.Log.RotateDuration},
		{"log_rotate_bytes", a.Log.RotateBytes != b.Log.RotateBytes},
		{"log_rotate_max_files", a.Log.RotateMaxFiles != b.Log.RotateMaxFiles},
	}
}

func addressChanges(a, b *Config) []change {
	followsBind := a.AdvertiseAddr == a.BindAddr && b.AdvertiseAddr == b.BindAddr
	return slices.Concat(
		[]change{
			{"bind_addr", a.BindAddr != b.BindAddr},
			{"advertise_addr", a.AdvertiseAddr != b.AdvertiseAddr && !followsBind},
			{"client_addr", a.ClientAddr != b.ClientAddr},
			{"ports.serf_lan", a.SerfPort != b.SerfPort},
			{"ports.server", a.ServerPort != b.ServerPort},
			{"unix_sockets.user", a.UnixSockets.User != b.UnixSockets.User},
			{"unix_sockets.group", a.UnixSockets.Group != b.UnixSockets.Group},
			{"unix_sockets.mode", a.UnixSockets.Mode != b.UnixSockets.Mode},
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
	portA, portB := tcpPort(a), tcpPort(b)
	return []change{
		{"addresses." + scheme, !slices.EqualFunc(a, b, sameHost) && !clientAddrChanged},
		{"ports." + scheme, portA != portB && portA >= 0 && portB >= 0},
	}
}

// tcpPort is -1 if there are only sockets.
func tcpPort(addrs []ListenAddr) int {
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

func clusterChanges(a, b *Config) []change {
	// A key whose default comes from another key is not named for that key's change.
	leaveFollowsRole := a.LeaveOnTerminate != a.Server && b.LeaveOnTerminate != b.Server
	skipFollowsRole := a.SkipLeaveOnInterrupt == a.Server && b.SkipLeaveOnInterrupt == b.Server
	quorumFollowsExpect := int(a.Autopilot.MinQuorum) == a.BootstrapExpect && int(b.Autopilot.MinQuorum) == b.BootstrapExpect
	return []change{
		{"server", a.Server != b.Server},
		{"bootstrap", a.Bootstrap != b.Bootstrap},
		{"bootstrap_expect", a.BootstrapExpect != b.BootstrapExpect},
		{"retry_join", !slices.Equal(a.RetryJoin, b.RetryJoin)},
		{"retry_interval", a.RetryInterval != b.RetryInterval},
		{"retry_max", a.RetryMax != b.RetryMax},
		{"rejoin_after_leave", a.RejoinAfterLeave != b.RejoinAfterLeave},
		{"leave_on_terminate", a.LeaveOnTerminate != b.LeaveOnTerminate && !leaveFollowsRole},
		{"skip_leave_on_interrupt", a.SkipLeaveOnInterrupt != b.SkipLeaveOnInterrupt && !skipFollowsRole},
		{"node_ttl", a.NodeTTL != b.NodeTTL},
		{"reconnect_timeout", a.ReconnectTimeout != b.ReconnectTimeout},
		{"encrypt", !bytes.Equal(a.Gossip.Key, b.Gossip.Key)},
		{"encrypt_verify_incoming", a.Gossip.VerifyIncoming != b.Gossip.VerifyIncoming},
		{"encrypt_verify_outgoing", a.Gossip.VerifyOutgoing != b.Gossip.VerifyOutgoing},
		{"disable_keyring_file", a.Gossip.DisableKeyringFile != b.Gossip.DisableKeyringFile},
		{"serf_lan_allowed_cidrs", !slices.Equal(a.Gossip.AllowedCIDRs, b.Gossip.AllowedCIDRs)},
		{"gossip_lan.gossip_nodes", a.Gossip.GossipNodes != b.Gossip.GossipNodes},
		{"gossip_lan.gossip_interval", a.Gossip.GossipInterval != b.Gossip.GossipInterval},
		{"gossip_lan.probe_interval", a.Gossip.ProbeInterval != b.Gossip.ProbeInterval},
		{"gossip_lan.probe_timeout", a.Gossip.ProbeTimeout != b.Gossip.ProbeTimeout},
		{"gossip_lan.retransmit_mult", a.Gossip.RetransmitMult != b.Gossip.RetransmitMult},
		{"gossip_lan.suspicion_mult", a.Gossip.SuspicionMult != b.Gossip.SuspicionMult},
		{"performance.raft_multiplier", a.Raft.Multiplier != b.Raft.Multiplier},
		{"raft_snapshot_interval", a.Raft.SnapshotInterval != b.Raft.SnapshotInterval},
		{"raft_snapshot_threshold", a.Raft.SnapshotThreshold != b.Raft.SnapshotThreshold},
		{"raft_trailing_logs", a.Raft.TrailingLogs != b.Raft.TrailingLogs},
		{"autopilot.cleanup_dead_servers", a.Autopilot.CleanupDeadServers != b.Autopilot.CleanupDeadServers},
		{"autopilot.last_contact_threshold", a.Autopilot.LastContactThreshold != b.Autopilot.LastContactThreshold},
		{"autopilot.max_trailing_logs", a.Autopilot.MaxTrailingLogs != b.Autopilot.MaxTrailingLogs},
		{"autopilot.min_quorum", a.Autopilot.MinQuorum != b.Autopilot.MinQuorum && !quorumFollowsExpect},
		{"autopilot.server_stabilization_time", a.Autopilot.ServerStabilizationTime != b.Autopilot.ServerStabilizationTime},
	}
}

// aclChanges has every key of the block, since none is taken up from files that turn ACLs off.
func aclChanges(a, b ACL) []change {
	return []change{
		{"acl.enabled", a.Enabled != b.Enabled},
		{"acl.default_policy", a.DefaultAllow != b.DefaultAllow},
		{"acl.down_policy", a.DownPolicy != b.DownPolicy},
		{"acl.token_ttl", a.TokenTTL != b.TokenTTL},
		{"acl.policy_ttl", a.PolicyTTL != b.PolicyTTL},
		{"acl.role_ttl", a.RoleTTL != b.RoleTTL},
		{"acl.enable_token_persistence", a.EnableTokenPersistence != b.EnableTokenPersistence},
		{"acl.tokens.initial_management", a.Tokens.InitialManagement != b.Tokens.InitialManagement},
		{"acl.tokens.default", a.Tokens.Default != b.Tokens.Default},
		{"acl.tokens.agent", a.Tokens.Agent != b.Tokens.Agent},
		{"acl.tokens.agent_recovery", a.Tokens.AgentRecovery != b.Tokens.AgentRecovery},
		{"acl.tokens.config_file_service_registration", a.Tokens.ConfigFileRegistration != b.Tokens.ConfigFileRegistration},
	}
}
