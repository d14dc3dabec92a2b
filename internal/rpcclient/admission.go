package rpcclient

import (
	"context"
	"net"

	"github.com/muster-registry/muster/internal/rpc"
)

// awaitAdmission gets a connection through its server's queue. When all servers have started, one link is enough
// to sync and to keep leases alive, so an agent that got one while it queued lets the others go first.
func (c *Client) awaitAdmission(ctx context.Context, conn net.Conn, waiting func()) error {
	hadNone, queued := c.admitted.Load() == 0, false
	err := rpc.RequestAdmission(ctx, conn, func() {
		queued = true
		waiting()
	})
	if err == nil && hadNone && queued && c.admitted.Load() > 0 {
		return rpc.RequestAdmission(ctx, conn, waiting)
	}
	return err
}
