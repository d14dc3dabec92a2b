package gossip

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/serf/serf"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/member"
)

const (
	serverRole = "consul"
	// sightingLife outlasts the time that gossip takes to give up on an old address.
	sightingLife = time.Minute
	maxSightings = 64
)

// sighting is a server that another member spoke of. Gossip ignores a known name on a new address
// until it has given up on the old one, which takes longer than an agent should wait.
type sighting struct {
	server member.Member
	at     time.Time
}

// NotifyMerge implements serf.MergeDelegate: it refuses members that do not belong in this pool.
func (p *Pool) NotifyMerge(members []*serf.Member) error {
	for _, m := range members {
		switch {
		case len(m.Tags) == 0:
			// Memberlist speaks of a node that it has only heard a rumour of.
		case m.Tags[label] == "":
			return fmt.Errorf("member %q is not a Muster agent; Muster and Consul cannot share a cluster", m.Name)
		case m.Tags["dc"] != p.datacenter:
			return fmt.Errorf("member %q is in datacenter %q, not %q", m.Name, m.Tags["dc"], p.datacenter)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range members {
		if described := describe(m); described.ServerPort != 0 && described.Status != member.Left {
			if _, known := p.sightings[described.ServerAddress()]; known || len(p.sightings) < maxSightings {
				p.sightings[described.ServerAddress()] = sighting{described, time.Now()}
				p.Changed.Wake()
			}
		}
	}
	return nil
}

func describe(m *serf.Member) member.Member {
	address, _ := netip.AddrFromSlice(m.Addr)
	described := member.Member{
		ID: m.Tags["id"], Name: m.Name, Address: netip.AddrPortFrom(address.Unmap(), m.Port), Bootstrap: m.Tags["bootstrap"] != "",
	}
	if port, err := strconv.ParseUint(m.Tags["port"], 10, 16); err == nil && m.Tags["role"] == serverRole {
		described.ServerPort = uint16(port)
	}
	if expect, err := strconv.Atoi(m.Tags["expect"]); err == nil {
		described.BootstrapExpect = expect
	}
	switch m.Status {
	case serf.StatusAlive, serf.StatusLeaving:
		described.Status = member.Alive
	case serf.StatusLeft:
		described.Status = member.Left
	}
	return described
}

// Members lists the pool, and the servers that there may be, some of them at two addresses.
func (p *Pool) Members() (members, servers []member.Member) {
	settled := map[string]netip.AddrPort{}
	for _, m := range p.serf.Members() {
		described := describe(&m)
		members = append(members, described)
		if described.ServerPort != 0 {
			settled[described.Name] = described.ServerAddress()
			if described.Status != member.Left {
				servers = append(servers, described)
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, seen := range p.sightings {
		if known, found := settled[seen.server.Name]; known == address || time.Since(seen.at) > sightingLife {
			delete(p.sightings, address)
		} else if found {
			servers = append(servers, seen.server)
		}
	}
	return members, servers
}

// List gives the members as the HTTP API shows them.
func (p *Pool) List() []api.Member {
	var list []api.Member
	for _, m := range p.serf.Members() {
		list = append(list, show(m))
	}
	return list
}

// Self is this node as the HTTP API shows it.
func (p *Pool) Self() api.Member { return show(p.serf.LocalMember()) }

func show(m serf.Member) api.Member {
	return api.Member{
		Name: m.Name, Addr: m.Addr.String(), Port: m.Port, Tags: m.Tags, Status: api.MemberStatus(m.Status),
		ProtocolMin: m.ProtocolMin, ProtocolMax: m.ProtocolMax, ProtocolCur: m.ProtocolCur,
		DelegateMin: m.DelegateMin, DelegateMax: m.DelegateMax, DelegateCur: m.DelegateCur,
	}
}

// explainer says what memberlist's complaint about a missing label means here.
type explainer struct{ slog.Handler }

func (e explainer) Handle(ctx context.Context, record slog.Record) error {
	if strings.Contains(record.Message, "unacceptable label") {
		record.Message += "; either the sender gave up before it wrote, or it is not a Muster agent: Muster cannot share a cluster with Consul"
	}
	return e.Handler.Handle(ctx, record)
}
