package registrar

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/member"
	"github.com/muster-registry/muster/internal/pb"
)

// authorizeNode decides on the node's own record. held is the one that the agent has, if any.
func (a *authorization) authorizeNode(item *pb.Item, held *pb.Node, secret []byte) {
	node := item.Edit.GetNode()
	enters, err := a.permittedNode(item.Token, node, held)
	if catalog.LevelOfNode(enters) > a.state.Level {
		enters, err = proto.CloneOf(enters), fmt.Errorf("its locality is %w", errkind.ErrLevel)
		enters.Locality = nil
	}
	if enters != nil {
		if conflict := a.replaceConflicting(item.Token, node, secret); conflict != nil {
			enters, err, a.command.Replaces = nil, conflict, nil
		}
	}
	if enters != nil {
		a.accept(&pb.Edit{Edit: &pb.Edit_Node{Node: enters}})
		held = enters
	}
	if err != nil && catalog.HashNode(held) != catalog.HashNode(node) {
		a.refuse(pb.ItemKind_NODE, "", catalog.HashNode(held), err)
	}
}

// permittedNode returns as much of a node as may enter, and why that is not all.
func (a *authorization) permittedNode(token string, node, held *pb.Node) (*pb.Node, error) {
	if err := catalog.ValidateNode(node); err != nil {
		return nil, err
	}
	gossiped := a.cluster.Gossiped(node)
	switch {
	case node.Name != a.node || node.Id == "":
		return nil, errors.New("the node has no ID, or another name than its credential")
	case catalog.HashNode(held) == catalog.HashNode(node):
		return node, nil
	case node.ServerPort != 0 && uint32(gossiped.ServerPort) != node.ServerPort:
		return nil, errors.New("gossip does not list the node as a server yet")
	case node.ServerPort != 0 && !a.cluster.IsServer(node.Id):
		return nil, errors.New("the node has not been admitted as a server yet; if this lasts, its log says what it lacks")
	}
	err := a.mayWrite(token, nil)
	switch {
	case err == nil:
		return node, nil
	case gossiped.Status != member.Alive || gossiped.Address.Addr().String() != node.Address:
		return nil, err
	}
	// Gossip vouches for the name and the address, which is all that the node's services need.
	return &pb.Node{
		Id: node.Id, Name: node.Name, Address: node.Address, ServerPort: node.ServerPort,
		TaggedAddresses: held.GetTaggedAddresses(), Meta: held.GetMeta(), Locality: held.GetLocality(),
	}, err
}

// replaceConflicting lets the node take the place of those that have its name or its ID, if their agents are gone.
func (a *authorization) replaceConflicting(token string, node *pb.Node, secret []byte) error {
	for _, other := range []*pb.Node{a.state.Node(node.Name), a.state.NodeByID(node.Id)} {
		if other == nil || other.Holder == a.command.Holder {
			continue
		}
		sameName := catalog.Fold(other.Name) == catalog.Fold(node.Name)
		if other.Holder != "" && !a.cluster.Silent(other.AgentID()) {
			what, key := fmt.Sprintf("name %q", node.Name), "node_name"
			if !sameName {
				what, key = "ID "+node.Id, "node_id"
			}
			return fmt.Errorf("the node %s is taken by the agent %q at %s; change %s, or stop that agent and wait %v",
				what, other.Name, other.Address, key, a.cluster.SilentAfter(other.AgentID()))
		}
		// The same disk under a new name, or a new disk under the same name, needs no more proof.
		if other.Holder == "" || !sameName && other.AgentID() != catalog.AgentIDOf(other.Name, secret) {
			who, err := a.auth.Authenticate(a.state, token)
			if err == nil {
				err = who.Require(acl.Node, other.Name, acl.Write)
			}
			if err != nil {
				return fmt.Errorf("replace node %q: %w", other.Name, err)
			}
		}
		a.command.Replaces = append(a.command.Replaces, &pb.Owner{Node: other.Name, Holder: other.Holder})
	}
	return nil
}
