package catalog

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/muster-registry/muster/internal/pb"
)

// AgentIDOf names the agent that has this secret and node name. It can be shown: the secret cannot be had from it.
func AgentIDOf(node string, secret []byte) pb.AgentID {
	sum := sha256.Sum256(fields(nil).text(Fold(node)).text(string(secret)))
	return pb.AgentID(hex.EncodeToString(sum[:16]))
}

// Held lists the hash of everything that an agent has synced to its node.
func (s *State) Held(agent pb.AgentID) []*pb.Held {
	n := s.heldBy(agent)
	if n == noNode {
		return nil
	}
	held := []*pb.Held{{Kind: pb.ItemKind_NODE, Hash: HashNode(n.record)}}
	var serviceRoom pb.Service
	for stored := range n.allServices() {
		if service := stored.peek(&serviceRoom); service.Id != ServerServiceName {
			held = append(held, &pb.Held{Kind: pb.ItemKind_SERVICE, Id: service.Id, Hash: HashService(service)})
		}
	}
	var checkRoom pb.Check
	for stored := range n.allChecks() {
		if check := stored.peek(&checkRoom); check.Id != SerfCheckID {
			held = append(held, &pb.Held{Kind: pb.ItemKind_CHECK, Id: check.Id, Hash: HashCheck(check), Status: check.Status})
		}
	}
	return held
}

// Digest is the sum of the hashes in Held.
func (s *State) Digest(agent pb.AgentID) uint64 { return s.heldBy(agent).digest }

// HashNode covers, like HashService and HashCheck, what an agent decides and nothing that the
// servers add. It is 0 only for nil. Agents and servers of different releases must agree on it.
func HashNode(n *pb.Node) uint64 {
	if n == nil {
		return 0
	}
	return fields("n").text(n.Id).text(n.Name).text(n.Address).pairs(n.TaggedAddresses).pairs(n.Meta).number(uint64(n.ServerPort)).
		locality(n.Locality).hash()
}

// HashService is like HashNode.
func HashService(s *pb.Service) uint64 {
	if s == nil {
		return 0
	}
	f := append(make(fields, 0, 256), 's').text(s.Id).text(s.Name).texts(agentTags(s)).text(s.Address).number(uint64(s.Port)).
		text(s.SocketPath).pairs(s.Meta).number(uint64(s.PassingWeight)).number(uint64(s.WarningWeight)).flag(s.EnableTagOverride)
	return f.addresses(s.TaggedAddresses).locality(s.Locality).ports(s.Ports).hash()
}

// HashCheck is like HashNode.
func HashCheck(c *pb.Check) uint64 {
	if c == nil {
		return 0
	}
	return append(make(fields, 0, 256), 'c').text(c.Id).text(c.Name).text(c.ServiceId).text(c.Notes).number(uint64(c.Status)).
		text(c.Output).number(uint64(c.Type)).number(uint64(c.Interval)).number(uint64(c.Timeout)).hash()
}

// HashRights identifies what a token may do.
func HashRights(r *pb.Rights) uint64 {
	return fields("r").texts(r.Rules).texts(r.ServiceIdentities).texts(r.NodeIdentities).flag(r.DefaultAllow).hash()
}

func agentTags(s *pb.Service) []string {
	if s.AgentTags != nil {
		return s.AgentTags.Values
	}
	return s.Tags
}

// fields is an unambiguous encoding to hash. Protobuf's own varies between builds.
type fields []byte

func (f fields) number(n uint64) fields { return binary.AppendUvarint(f, n) }
func (f fields) text(s string) fields   { return append(f.number(uint64(len(s))), s...) }

func (f fields) flag(set bool) fields {
	if set {
		return f.number(1)
	}
	return f.number(0)
}

func (f fields) texts(list []string) fields {
	f = f.number(uint64(len(list)))
	for _, s := range list {
		f = f.text(s)
	}
	return f
}

func (f fields) pairs(m map[string]string) fields {
	f = f.number(uint64(len(m)))
	for _, k := range sortedKeys(m, make([]string, 0, 8)) {
		f = f.text(k).text(m[k])
	}
	return f
}

func (f fields) addresses(m map[string]*pb.ServiceAddress) fields {
	for _, name := range sortedKeys(m, make([]string, 0, 8)) {
		f = f.text(name).text(m[name].GetAddress()).number(uint64(m[name].GetPort()))
	}
	return f
}

// locality and ports add nothing for none, so that a record without them has the hash that the first release gives it.
// They start with a zero, which the name of no tagged address has as its length.
func (f fields) locality(l *pb.Locality) fields {
	if l == nil {
		return f
	}
	return append(f, 0, 'l').text(l.Region).text(l.Zone)
}

func (f fields) ports(ports []*pb.ServicePort) fields {
	for _, p := range ports {
		f = append(f, 0, 'p').text(p.Name).number(uint64(p.Port)).flag(p.Default)
	}
	return f
}

func (f fields) hash() uint64 {
	sum := sha256.Sum256(f)
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// sortedKeys takes its room from the caller's stack. slices.Sorted would make most of the garbage of a digest.
func sortedKeys[V any](m map[string]V, room []string) []string {
	for key := range m {
		room = append(room, key)
	}
	slices.Sort(room)
	return room
}
