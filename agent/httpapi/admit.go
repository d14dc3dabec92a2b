package httpapi

import "github.com/muster-registry/muster/internal/pb"

func (c *call) admitPeer() error {
	_, err := c.operate(pb.Operation_ADMIT_PEER, c.query.Get("address"))
	return err
}
