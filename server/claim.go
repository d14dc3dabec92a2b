package server

import (
	"errors"
	"fmt"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
)

// reviewNode decides on the node's own record. held is the one that the agent has, if any.
func (r *review) reviewNode(item *pb.Item, held *pb.Node, secret []byte) {
	node := item.Edit.GetNode()
	enters, err := r.permittedNode(item.Token, node, held)
	if enters != nil {
		if rivalErr := r.replaceRivals(item.Token, node, secret); rivalErr != nil {
			enters, err, r.command.Replaces = nil, rivalErr, nil
		}
	}
	if enters != nil {
		r.accept(&pb.Edit{Edit: &pb.Edit_Node{Node: enters}})
		held = enters
	}
	if err != nil && catalog.HashNode(held) != catalog.HashNode(node) {
		r.refuse(pb.ItemKind_NODE, "", catalog.HashNode(held), err)
	}
}

// permittedNode returns as much of a node as may enter, and why that is not all.
func (r *review) permittedNode(token string, node, held *pb.Node) (*pb.Node, error) {
	if err := catalog.ValidateNode(node); err != nil {
		return nil, err
	}
	member := r.members.Load().find(node)
	switch {
	case node.Name != r.node || node.Id == "":
		return nil, errors.New("the node has no ID, or another name than its credential")
	case catalog.HashNode(held) == catalog.HashNode(node):
		return node, nil
	case node.ServerPort != 0 && uint32(member.ServerPort) != node.ServerPort:
		return nil, errors.New("gossip does not list the node as a server yet")
	case node.ServerPort != 0 && r.acl.Load().Enabled && !r.inRaft(node.Id):
		return nil, errors.New("the node has not been admitted as a server yet; if this lasts, its log says what it lacks")
	}
	err := r.mayWrite(token, nil)
	switch {
	case err == nil:
		return node, nil
	case member.Status != Alive || member.Address.Addr().String() != node.Address:
		return nil, err
	}
	// Gossip vouches for the name and the address, which is all that the node's services need.
	return &pb.Node{
		Id: node.Id, Name: node.Name, Address: node.Address, ServerPort: node.ServerPort,
		TaggedAddresses: held.GetTaggedAddresses(), Meta: held.GetMeta(),
	}, err
}

// replaceRivals lets the node take the place of those that have its name or its ID, if their agents are gone.
func (r *review) replaceRivals(token string, node *pb.Node, secret []byte) error {
	for _, rival := range []*pb.Node{r.state.Node(node.Name), r.state.NodeByID(node.Id)} {
		if rival == nil || rival.Holder == r.command.Holder {
			continue
		}
		sameName := catalog.Fold(rival.Name) == catalog.Fold(node.Name)
		if rival.Holder != "" && !r.leases.silent(rival.Holder) {
			what, key := fmt.Sprintf("name %q", node.Name), "node_name"
			if !sameName {
				what, key = "ID "+node.Id, "node_id"
			}
			return fmt.Errorf("the node %s is taken by the agent %q at %s; change %s, or stop that agent and wait %v",
				what, rival.Name, rival.Address, key, r.leases.silentAfter(rival.Holder))
		}
		// The same disk under a new name, or a new disk under the same name, needs no more proof.
		if rival.Holder == "" || !sameName && rival.Holder != catalog.Holder(rival.Name, secret) {
			who, err := r.authenticate(r.state, token)
			if err == nil {
				err = who.Require(acl.Node, rival.Name, acl.Write)
			}
			if err != nil {
				return fmt.Errorf("replace node %q: %w", rival.Name, err)
			}
		}
		r.command.Replaces = append(r.command.Replaces, &pb.Owner{Node: rival.Name, Holder: rival.Holder})
	}
	return nil
}
