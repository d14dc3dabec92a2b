// Package gossip is a node's membership of the Serf pool.
package gossip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/connlimit"
	"github.com/muster-registry/muster/internal/logs"
	"github.com/muster-registry/muster/internal/openfiles"
	"github.com/muster-registry/muster/internal/version"
	"github.com/muster-registry/muster/internal/wake"
)

// label opens every packet and stream, so that neither side of a meeting with Consul takes in the other.
const label = "muster"

// Pool is safe for concurrent use.
type Pool struct {
	// Changed is ready when Members may have changed.
	Changed wake.One

	serf       *serf.Serf
	transport  *transport
	address    netip.AddrPort
	datacenter string
	logger     *slog.Logger

	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu        sync.Mutex
	sightings map[netip.AddrPort]sighting // by server address
	announced bool
}

// Start listens for gossip. serverPort is 0 unless the node is a server.
func Start(c *config.Config, dataDir, nodeID string, serverPort uint16, logger *slog.Logger) (*Pool, error) {
	p := &Pool{Changed: wake.NewOne(), datacenter: c.Datacenter, logger: logger, sightings: map[netip.AddrPort]sighting{}}
	settings := serf.DefaultConfig()
	settings.NodeName, settings.Tags, settings.Merge = c.NodeName, tags(c, nodeID, serverPort), p
	settings.Logger = logs.Std(slog.New(explainer{logger.With("part", "gossip").Handler()}))
	settings.ReconnectTimeout, settings.DisableCoordinates = c.ReconnectTimeout, true
	// A node on a new address must not be voted out by those that remember the old one.
	settings.EnableNameConflictResolution = false
	settings.BroadcastTimeout, settings.LeavePropagateDelay = time.Second, c.Gossip.GossipInterval
	settings.MemberlistConfig = memberlistConfig(c)
	settings.MemberlistConfig.Logger = settings.Logger
	if err := loadKeyring(c, dataDir, settings, logger); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	streams := connlimit.NewPool(openfiles.Share(c.Limits.OpenFiles).Gossip, logger)
	ports, err := listen(ctx, netip.AddrPortFrom(c.BindAddr, c.SerfPort), streams, settings.Logger)
	if err != nil {
		cancel()
		return nil, err
	}
	p.cancel, p.address = cancel, netip.AddrPortFrom(c.AdvertiseAddr, uint16(ports.GetAutoBindPort()))
	spare := &spareKeyring{path: settings.KeyringFile, logger: logger}
	settings.MemberlistConfig.Transport = spare.guard(ports, settings)
	settings.MemberlistConfig.BindPort, settings.MemberlistConfig.AdvertisePort = int(p.address.Port()), int(p.address.Port())

	// Serf blocks on a full channel while it holds its member lock, so events are only a signal to look again.
	events := make(chan serf.Event, 256)
	settings.EventCh = events
	if p.serf, err = serf.Create(settings); err != nil {
		cancel()
		return nil, errors.Join(fmt.Errorf("start gossip: %w", err), ports.Shutdown())
	}
	p.transport = ports
	ports.admit()
	p.tasks.Go(func() {
		for {
			select {
			case <-events:
				p.Changed.Wake()
			case <-p.serf.ShutdownCh():
				return
			}
		}
	})
	if p.serf.EncryptionEnabled() && settings.KeyringFile != "" {
		p.tasks.Go(func() { spare.keep(ctx) })
	}
	p.Changed.Wake()
	return p, nil
}

// tags are Consul's, which its clients read, and one that marks the node as Muster.
func tags(c *config.Config, nodeID string, serverPort uint16) map[string]string {
	tags := map[string]string{
		"role": "node", "dc": c.Datacenter, "id": nodeID, "segment": "", label: version.Muster,
		"build": version.ConsulAPI + ":" + version.Revision(), "vsn": "2", "vsn_min": "2", "vsn_max": "3",
	}
	if c.Server {
		tags["role"], tags["port"], tags["raft_vsn"] = serverRole, strconv.Itoa(int(serverPort)), "3"
	}
	if c.Bootstrap {
		tags["bootstrap"] = "1"
	}
	if c.BootstrapExpect > 0 {
		tags["expect"] = strconv.Itoa(c.BootstrapExpect)
	}
	return tags
}

func memberlistConfig(c *config.Config) *memberlist.Config {
	m, g := memberlist.DefaultLANConfig(), c.Gossip
	m.Label, m.BindAddr, m.AdvertiseAddr = label, c.BindAddr.String(), c.AdvertiseAddr.String()
	m.GossipNodes, m.GossipInterval, m.ProbeInterval, m.ProbeTimeout = g.GossipNodes, g.GossipInterval, g.ProbeInterval, g.ProbeTimeout
	m.RetransmitMult, m.SuspicionMult = g.RetransmitMult, g.SuspicionMult
	m.GossipVerifyIncoming, m.GossipVerifyOutgoing = g.VerifyIncoming, g.VerifyOutgoing
	m.DeadNodeReclaimTime = time.Millisecond // 0 would mean never
	m.EnableCompression = false              // each message would allocate a large table, to save little
	for _, prefix := range g.AllowedCIDRs {
		m.CIDRsAllowed = append(m.CIDRsAllowed, net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())})
	}
	return m
}

// Address is where the other members reach this one.
func (p *Pool) Address() netip.AddrPort { return p.address }

// Stats are Serf's, under its keys.
func (p *Pool) Stats() map[string]string { return p.serf.Stats() }

// Leave tells the other members that this one is going for good.
func (p *Pool) Leave() error {
	// A member that exchanged state with this one now would take the time of the leave for that of
	// a join, drop the leave itself as old, and list this one as failed.
	p.transport.leaving.Store(true)
	return p.serf.Leave()
}

// Close stops gossiping, and cuts short the joins in flight.
func (p *Pool) Close() error {
	p.cancel()
	err := p.serf.Shutdown()
	p.tasks.Wait()
	return err
}
