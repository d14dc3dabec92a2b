package catalog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

func TestCopiesOfItemsLeaveEarlierOnesAsTheyWere(t *testing.T) {
	type version struct {
		items
		want map[string]encoded
	}
	r, versions := rand.New(rand.NewPCG(1, 2)), []version{{want: map[string]encoded{}}}
	for range 200 {
		next := versions[len(versions)-1]
		next.want = maps.Clone(next.want)
		for range r.IntN(30) {
			id := fmt.Sprint(r.IntN(150))
			record := encode(&pb.SavedCheck{Check: &pb.Check{Id: id, Output: strings.Repeat("x", pick(r, 0, 100, 300, 2*maxPageBytes))}})
			s, old := next.find(id)
			next.want[id] = record
			switch {
			case old == "":
				next.add(id, record)
			case r.IntN(2) == 0:
				next.set(s, record)
			default:
				next.remove(id)
				delete(next.want, id)
			}
		}
		next.seal()
		versions = append(versions, next)
	}
	for i, v := range versions {
		var ids []string
		for _, record := range v.all() {
			id := storedCheck(record).ID
			if ids = append(ids, id); record != v.want[id] {
				t.Fatalf("version %d has %s wrong", i, id)
			}
		}
		if !slices.Equal(ids, slices.Sorted(maps.Keys(v.want))) || v.slots() > 150 {
			t.Fatalf("version %d has %v in %d slots", i, ids, v.slots())
		}
		for _, p := range v.pages.list {
			if len(p.data) > maxPageBytes && p.count > 1 {
				t.Fatalf("version %d has %d records in a page of %d bytes", i, p.count, len(p.data))
			}
		}
	}
}

func TestFieldNumbersAreThoseOfTheMessages(t *testing.T) {
	for message, numbers := range map[proto.Message]map[string]protowire.Number{
		&pb.Node{}: {"name": nodeName, "meta": nodeMeta},
		&pb.Service{}: {
			"id": itemID, "name": itemName, "tags": serviceTags, "meta": serviceMeta, "tagged_addresses": serviceTaggedAddresses, "agent_tags": serviceAgentTags,
		},
		&pb.Check{}: {
			"id": itemID, "service_id": checkServiceID, "status": checkStatus, "output": checkOutput, "type": checkType,
			"definition": checkDefinition, "lease_floor": checkLeaseFloor, "expiry": checkExpiry,
		},
		&pb.CheckDefinition{}: {"ttl": definitionTTL},
		&pb.SavedService{}:    {"service": savedItem, "like_last": savedLikeLast},
		&pb.SavedCheck{}:      {"check": savedItem},
		&pb.SavedItems{}:      {"services": savedServices, "checks": savedChecks},
		&pb.SnapshotRecord{}:  {"items": snapshotItems},
		&pb.Entry{}:           {"key": entryKey, "node": entryNode, "service": entryService, "checks": entryCheck},
	} {
		fields := message.ProtoReflect().Descriptor().Fields()
		for name, number := range numbers {
			if got := fields.ByNumber(number); got == nil || string(got.Name()) != name {
				t.Errorf("field %d of %T is %v, want %s", number, message, got, name)
			}
		}
		for i := range fields.Len() {
			if kind := fields.Get(i).Kind().String(); strings.Contains(kind, "fixed") || kind == "float" || kind == "double" {
				t.Errorf("%s is of a kind that fields cannot step over", fields.Get(i).FullName())
			}
		}
	}
}
