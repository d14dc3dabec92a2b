// Package member describes the nodes that gossip knows. Whoever holds the gossip key can make it say anything,
// so this is only ever a hint.
package member

import (
	"net/netip"
	"sync/atomic"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// Status is what gossip thinks of a node.
type Status int

// A node that gossip does not know counts as Failed.
const (
	Failed Status = iota
	Alive
	Left
)

// Member is a node in the gossip pool.
type Member struct {
	ID, Name string
	Status   Status
	// Address is where it gossips.
	Address netip.AddrPort
	// ServerPort is 0 unless it is a server.
	ServerPort      uint16
	Bootstrap       bool
	BootstrapExpect int
}

// ServerAddress is where a server takes Raft and RPC connections.
func (m Member) ServerAddress() netip.AddrPort {
	return netip.AddrPortFrom(m.Address.Addr(), m.ServerPort)
}

// Directory holds the latest members. The zero value is empty, and safe for concurrent use.
// Its lookups return the zero Member for a node that it lacks.
type Directory struct {
	current atomic.Pointer[index]
	changed wake.All
}

type index struct {
	byName  map[string]Member // folded
	servers []Member
}

// Set replaces the members.
func (d *Directory) Set(members []Member) {
	next := &index{byName: make(map[string]Member, len(members))}
	for _, m := range members {
		// A renamed node is listed twice for a while, and the living one counts.
		name := catalog.Fold(m.Name)
		if next.byName[name].Status != Alive {
			next.byName[name] = m
		}
		if m.ServerPort != 0 {
			next.servers = append(next.servers, m)
		}
	}
	d.current.Store(next)
	d.changed.Wake()
}

// Changed is closed by the next Set.
func (d *Directory) Changed() <-chan struct{} { return d.changed.Next() }

func (d *Directory) index() index {
	if current := d.current.Load(); current != nil {
		return *current
	}
	return index{}
}

// Named finds a member by its name, in any letter case.
func (d *Directory) Named(name string) Member { return d.index().byName[catalog.Fold(name)] }

// Of finds the member that is this very node, and not just one of its name.
func (d *Directory) Of(node *pb.Node) Member {
	if m := d.Named(node.Name); m.ID == node.Id {
		return m
	}
	return Member{}
}

// Servers lists the members that say that they are servers. The list must not be changed.
func (d *Directory) Servers() []Member { return d.index().servers }

// Server finds a server by its ID and the address of its port. Any member can claim an ID, so that alone is not enough.
func (d *Directory) Server(id, address string) (found Member) {
	for _, m := range d.Servers() {
		if m.ID == id && m.ServerAddress().String() == address && found.Status != Alive {
			found = m
		}
	}
	return found
}
