package agent

import (
	"log/slog"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/connlimit"
	"github.com/muster-registry/muster/internal/openfiles"
	"github.com/muster-registry/muster/internal/rpc"
)

// limits keeps load from taking what heartbeats, probes, links and Raft need.
type limits struct {
	files openfiles.Shares
	// connections is shared by the HTTP and server ports, so that links come before readers.
	connections *connlimit.Pool
}

func newLimits(c *config.Config, logger *slog.Logger) limits {
	files := openfiles.Share(c.Limits.OpenFiles)
	return limits{files: files, connections: connlimit.NewPool(files.Connections, logger)}
}

func rateLimits(c *config.Config) rpc.RateLimits {
	r := c.Limits.Requests
	if r.Mode != config.LimitsEnforcing && r.Mode != config.LimitsPermissive {
		return rpc.NoRateLimits
	}
	return rpc.RateLimits{Read: r.ReadRate, Write: r.WriteRate, Enforce: r.Mode == config.LimitsEnforcing}
}
