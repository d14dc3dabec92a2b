package agent

import (
	"log/slog"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/connlimit"
	"github.com/muster-registry/muster/internal/openfiles"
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
