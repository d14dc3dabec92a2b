package registrar

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/internal/auth"
)

const (
	// An agent tries a refused item at least once a minute, so one that has not come for longer is gone.
	refusalLife = 90 * time.Second
	maxRefusals = 100_000
)

// refusals is the leader's memory of the items that it turned down. They may be nowhere in the catalog, yet an operator must find them.
type refusals struct {
	mu    sync.Mutex
	items map[refusalKey]refusal
}

type refusalKey struct {
	node string
	kind pb.ItemKind
	id   string
}

type refusal struct {
	*pb.Stuck
	last time.Time
}

// note updates the memory with the fate of each service and check in a batch.
func (r *refusals) note(state *catalog.State, batch *pb.Batch, refused []*pb.Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(refused) == 0 && len(r.items) == 0 {
		return
	}
	node, reasons, now := batch.Credential.Node, map[refusalKey]string{}, time.Now()
	for _, refusal := range refused {
		reasons[refusalKey{node, refusal.Kind, refusal.Id}] = refusal.Reason
	}
	note := func(item *pb.Item, kind pb.ItemKind, id string, service *pb.Service) {
		k := refusalKey{node, kind, id}
		earlier := r.items[k]
		delete(r.items, k)
		if reasons[k] == "" || service == nil || len(r.items) >= maxRefusals {
			return
		}
		stuck := &pb.Stuck{
			Node: node, ServiceName: service.Name, ServiceId: service.Id, Reason: reasons[k],
			AccessorId: auth.LiveToken(state, item.Token).GetAccessorId(), Since: cmp.Or(earlier.GetSince(), now.UnixNano()),
		}
		if stuck.AccessorId == "" && catalog.IsUUID(catalog.Fold(item.AccessorId)) {
			stuck.AccessorId = item.AccessorId
		}
		if kind == pb.ItemKind_CHECK {
			stuck.CheckId = id
		}
		if r.items == nil {
			r.items = map[refusalKey]refusal{}
		}
		r.items[k] = refusal{stuck, now}
	}

	for _, item := range batch.Items {
		switch edit := item.GetEdit().GetEdit().(type) {
		case *pb.Edit_Service:
			if catalog.ValidateService(edit.Service) == nil {
				note(item, pb.ItemKind_SERVICE, edit.Service.Id, edit.Service)
			}
			for _, nested := range item.Checks {
				// The checks of a service that is not listed only share its fate.
				note(nested, pb.ItemKind_CHECK, nested.GetEdit().GetCheck().GetId(), state.Service(node, edit.Service.Id))
			}
		case *pb.Edit_Check:
			note(item, pb.ItemKind_CHECK, edit.Check.Id, state.Service(node, edit.Check.ServiceId))
		case *pb.Edit_RemoveService:
			note(item, pb.ItemKind_SERVICE, edit.RemoveService, nil)
		case *pb.Edit_RemoveCheck:
			note(item, pb.ItemKind_CHECK, edit.RemoveCheck, state.Service(node, state.Check(node, edit.RemoveCheck).GetServiceId()))
		}
	}
}

func (r *refusals) list(keep func(*pb.Stuck) bool) (stuck []*pb.Stuck) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, item := range r.items {
		if keep(item.Stuck) {
			stuck = append(stuck, item.Stuck)
		}
	}
	return stuck
}

func (r *refusals) sweep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.items, func(_ refusalKey, item refusal) bool { return time.Since(item.last) > refusalLife })
}
