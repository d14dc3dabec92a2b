// Package openfiles shares out the files that the process may have open, so that no part can take them all.
package openfiles

// Unlimited stands for the limit of a system that has none.
const Unlimited = 1 << 24

const (
	// The reserve is for the disk, the listeners, and the connections that Raft, links and gossip dial.
	minReserve = 128
	// minShare keeps every part working under a limit that is too low to share.
	minShare = 16
)

// Shares are the most files that each part may hold. What they leave of the limit is the reserve.
type Shares struct {
	Probes int
	// Connections are those accepted on the HTTP and server ports.
	Connections int
	// Gossip is for the TCP connections accepted on the gossip port.
	Gossip int
}

// Share divides a limit. With 0, it divides the process's own.
func Share(limit int) Shares {
	if limit == 0 {
		limit = processLimit()
	}
	reserve := min(max(limit/32, minReserve), limit/2)
	gossip := max(limit/32, minShare)
	rest := limit - reserve - gossip
	return Shares{Probes: max(rest/3, minShare), Connections: max(rest-rest/3, minShare), Gossip: gossip}
}
