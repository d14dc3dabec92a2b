package httpapi

import (
	"context"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

// linkPatience is how long a question about the servers waits for a link to one.
const linkPatience = time.Second

func (c *call) leader() error {
	news, err := c.news()
	if err != nil {
		return err
	}
	for _, peer := range news.GetServers() {
		if peer.Id == news.Leader {
			return c.reply(peer.Address)
		}
	}
	return c.reply("")
}

func (c *call) peers() error {
	news, err := c.news()
	if err != nil {
		return err
	}
	voters := []string{}
	for _, peer := range news.GetServers() {
		if peer.Voter {
			voters = append(voters, peer.Address)
		}
	}
	return c.reply(voters)
}

// news gives what the servers say of themselves. It is nil on a server that has no link yet, even to itself.
func (c *call) news() (*pb.ClusterStatus, error) {
	if err := c.inDatacenter(c.query.Get("dc")); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, linkPatience)
	defer cancel()
	for {
		changed := c.Servers.Changed()
		if news := c.Servers.Status(); news != nil {
			return news, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if c.Config.Server {
				return nil, nil
			}
			return nil, c.Servers.Unavailable(nil)
		}
	}
}
