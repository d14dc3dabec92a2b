package server

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
)

// review decides item by item what of a batch enters the catalog.
//
// The agent's secret alone is enough to worsen a status, add a critical check or remove a service,
// so that a revoked token never pins a dead service as passing. The rest needs the item's token.
type review struct {
	*Server
	state *catalog.State
	// contents is where to look for the node's services and checks.
	contents *catalog.State
	node     string
	command  *pb.SyncCommand
	// services holds what earlier items of the batch did, with nil for a removal.
	services map[string]*pb.Service
	room     int // for more items on the node
	accepted bool
}

// review returns the command for a batch, and whether it is worth an entry.
func (s *Server) review(state *catalog.State, holder string, batch *pb.Batch) (*pb.SyncCommand, bool) {
	name := batch.Credential.Node
	r := &review{
		Server: s, state: state, contents: state, node: name, services: map[string]*pb.Service{}, accepted: batch.Recover,
		// Agents keep to the limit themselves. The margin is for removals that are still to come.
		room:    2*catalog.MaxItemsPerNode - state.ItemCount(name),
		command: &pb.SyncCommand{Node: name, Holder: holder, Batch: batch.Id, After: batch.After, Recover: batch.Recover},
	}
	items, held := batch.Items, state.NodeOf(holder)
	if len(items) > 0 && items[0].Edit.GetNode() != nil {
		r.reviewNode(items[0], held, batch.Credential.Secret)
		items = items[1:]
	} else if held == nil {
		r.refuse(pb.ItemKind_NODE, "", 0, errors.New("the node is not in the catalog"))
	}
	if held == nil && len(r.command.Edits) == 0 {
		return r.command, false
	}
	if held == nil {
		r.contents, r.room = catalog.New(), 2*catalog.MaxItemsPerNode // whatever had the name is replaced
	}

	for _, item := range items {
		switch edit := item.GetEdit().GetEdit().(type) {
		case *pb.Edit_Service:
			r.reviewService(item, edit.Service)
		case *pb.Edit_Check:
			r.take(r.reviewCheck(item, edit.Check, r.service(edit.Check.ServiceId)))
		case *pb.Edit_RemoveService:
			if edit.RemoveService != catalog.ServerServiceName {
				r.services[edit.RemoveService] = nil
				r.accept(item.Edit)
			}
		case *pb.Edit_RemoveCheck:
			r.reviewRemoval(item, edit.RemoveCheck)
		}
	}
	return r.command, r.accepted
}

func (r *review) accept(edit *pb.Edit) {
	r.command.Edits, r.accepted = append(r.command.Edits, edit), true
}

func (r *review) refuse(kind pb.ItemKind, id string, held uint64, cause error) *pb.Refusal {
	refusal := &pb.Refusal{Kind: kind, Id: id, Held: held, Reason: cause.Error()}
	r.command.Refusals = append(r.command.Refusals, refusal)
	return refusal
}

// mayWrite requires write on a service or, if that is nil, on the node.
func (r *review) mayWrite(token string, service *pb.Service) error {
	who, err := r.authenticate(r.state, token)
	if err != nil {
		return err
	}
	return mayWrite(who, r.node, service)
}

func mayWrite(who *caller, node string, service *pb.Service) error {
	if service == nil {
		return who.Require(acl.Node, node, acl.Write)
	}
	return who.Require(acl.Service, service.Name, acl.Write)
}

func (r *review) service(id string) *pb.Service {
	if service, changed := r.services[id]; changed {
		return service
	}
	return r.contents.Service(r.node, id)
}

// check returns the catalog's check, unless this batch has removed it with its service.
func (r *review) check(id string) *pb.Check {
	if check := r.contents.Check(r.node, id); check != nil && (check.ServiceId == "" || r.service(check.ServiceId) != nil) {
		return check
	}
	return nil
}

func (r *review) reviewService(item *pb.Item, service *pb.Service) {
	service.AgentTags = nil // they would stand in for the tags in its hash, and hide a change to those
	old := r.service(service.Id)
	unchanged := catalog.HashService(old) == catalog.HashService(service)
	err := catalog.ValidateService(service)
	switch {
	case err == nil && unchanged && item.CheckToken:
		err = stillListed(r.mayWrite(item.Token, service))
	case err != nil, unchanged:
	case service.Id == catalog.ServerServiceName:
		err = fmt.Errorf("service ID %q is reserved for the servers", service.Id)
	case old == nil && r.room <= 0:
		err = fmt.Errorf("the node has more than %d services and checks", catalog.MaxItemsPerNode)
	default:
		err = cmp.Or(r.mayWrite(item.Token, service), r.mayWrite(item.Token, cmp.Or(old, service)))
	}

	reviewChecks := func(of *pb.Service) (verdicts []checkVerdict) {
		for _, nested := range item.Checks {
			if check := nested.GetEdit().GetCheck(); check != nil && check.ServiceId == service.Id {
				verdicts = append(verdicts, r.reviewCheck(nested, check, of))
			}
		}
		return verdicts
	}
	var verdicts []checkVerdict
	if err == nil {
		verdicts = reviewChecks(service)
		for _, v := range verdicts {
			if old == nil && v.enters == nil {
				err = fmt.Errorf("its check %q was refused: %w", v.id, v.err) // it would be listed without it
			}
		}
	}

	if err == nil {
		r.services[service.Id] = service
		r.room--
		r.accept(item.Edit)
	} else {
		r.refuse(pb.ItemKind_SERVICE, service.Id, catalog.HashService(old), err)
		verdicts = reviewChecks(old)
	}
	for _, v := range verdicts {
		if err != nil && old == nil {
			v.err = err
		}
		r.take(v)
	}
}

// checkVerdict is what becomes of a check. Even one that is refused may enter in part.
type checkVerdict struct {
	id     string
	enters *pb.Check
	err    error
}

func (r *review) reviewCheck(item *pb.Item, check *pb.Check, service *pb.Service) checkVerdict {
	token := item.Token
	v := checkVerdict{id: check.Id, err: catalog.ValidateCheck(check)}
	old := r.check(check.Id)
	check.Expiry, check.Definition = nil, nil
	switch {
	case v.err != nil:
		return v
	case check.Id == catalog.SerfCheckID:
		v.err = fmt.Errorf("check ID %q is reserved", check.Id)
		return v
	case check.ServiceId != "" && service == nil:
		v.err = fmt.Errorf("its service %q is not in the catalog", check.ServiceId)
		return v
	case old == nil && r.room <= 0:
		v.err = fmt.Errorf("the node has more than %d services and checks", catalog.MaxItemsPerNode)
		return v
	case old != nil && old.ServiceId != check.ServiceId:
		// Its old owner loses a check, and so may look healthier.
		if v.err = r.mayWrite(token, r.service(old.ServiceId)); v.err != nil {
			return v
		}
		old = nil
	}

	if v.err = r.mayWrite(token, service); v.err == nil {
		v.enters = check
		return v
	}
	unchanged := catalog.HashCheck(old) == catalog.HashCheck(check)
	switch {
	case unchanged && old.LeaseFloor == check.LeaseFloor && old.Expiry == nil:
		// There is nothing to spend an entry on.
	case old == nil:
		v.enters = proto.CloneOf(check)
		if check.Status != pb.Status_CRITICAL {
			v.enters.Status, v.enters.Output = pb.Status_CRITICAL, "The servers refused this check's token: "+v.err.Error()
		}
	case check.Status > old.Status || unchanged:
		v.enters = proto.CloneOf(old)
		v.enters.Status, v.enters.Output, v.enters.LeaseFloor, v.enters.Expiry = check.Status, check.Output, check.LeaseFloor, nil
	}
	switch {
	case !unchanged && catalog.HashCheck(v.enters) != catalog.HashCheck(check):
	case item.CheckToken:
		v.err = stillListed(v.err)
	default:
		v.err = nil
	}
	return v
}

// stillListed words the refusal of a token whose item the catalog holds as it is. It returns nil for nil.
func stillListed(refusal error) error {
	if refusal == nil {
		return nil
	}
	return fmt.Errorf("its token no longer works, so it cannot change or recover, and will not be listed again once its agent has left: %w", refusal)
}

func (r *review) take(v checkVerdict) {
	old := r.check(v.id)
	if v.enters != nil {
		r.accept(&pb.Edit{Edit: &pb.Edit_Check{Check: v.enters}})
		if old == nil {
			r.room--
		}
	}
	if held := cmp.Or(v.enters, old); v.err != nil {
		r.refuse(pb.ItemKind_CHECK, v.id, catalog.HashCheck(held), v.err).HeldStatus = held.GetStatus()
	}
}

func (r *review) reviewRemoval(item *pb.Item, id string) {
	old := r.check(id)
	if id == catalog.SerfCheckID {
		return
	}
	if old != nil && r.mayWrite(item.Token, nil) != nil {
		if err := r.mayWrite(item.Token, r.service(old.ServiceId)); err != nil {
			r.take(checkVerdict{id: id, err: err})
			return
		}
	}
	r.accept(item.Edit)
}
