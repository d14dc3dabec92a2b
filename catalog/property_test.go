package catalog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

var (
	someNodes   = []string{"a", "A", "b", "c"}
	someNodeIDs = []string{"", "00000000-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002"}
	someNames   = []string{"web", "Web", "db", ServerServiceName}
	someIDs     = []string{"x", "y", "z"}
)

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func randomCommand(rng *rand.Rand, s *State) *pb.Command {
	name := pick(rng, someNodes...)
	node := &pb.Node{Name: name, Id: pick(rng, someNodeIDs...), Address: pick(rng, "1", "2"), ServerPort: pick[uint32](rng, 0, 0, 8300)}
	service := &pb.Service{Id: pick(rng, someIDs...), Name: pick(rng, someNames...), Tags: []string{pick(rng, someIDs...), "x"}, EnableTagOverride: pick(rng, true, false)}
	check := &pb.Check{Id: pick(rng, "c", "d", "e"), ServiceId: pick(rng, "", service.Id), Status: pb.Status(1 + rng.IntN(3))}
	owner := &pb.Owner{Node: s.Node(name).GetName(), Holder: s.Node(name).GetHolder()}
	switch rng.IntN(12) {
	case 0, 1:
		return &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{Node: node, SkipNodeUpdate: pick(rng, true, false), Service: service, Checks: []*pb.Check{check}}}}
	case 2:
		return &pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: name, ServiceId: check.ServiceId, CheckId: pick(rng, "", check.Id, SerfCheckID)}}}
	case 3:
		owners := []*pb.Owner{owner}
		return &pb.Command{Change: &pb.Command_Departures{Departures: pick(rng, &pb.NodeStatusChanges{Failed: owners, Time: 1}, &pb.NodeStatusChanges{Left: owners})}}
	case 4:
		mark := &pb.ExpiryRecord{Owner: owner, CheckId: check.Id, Expiry: pick(rng, nil, &pb.Expiry{Version: s.Index}), OverruledBy: s.Index}
		return &pb.Command{Change: &pb.Command_Marks{Marks: &pb.ExpiryRecords{Marks: []*pb.ExpiryRecord{mark}}}}
	case 5:
		change := pick(rng,
			&pb.ACLChange{Change: &pb.ACLChange_Token{Token: &pb.Token{AccessorId: service.Id, SecretId: check.Id}}},
			&pb.ACLChange{Change: &pb.ACLChange_Policy{Policy: &pb.Policy{Id: service.Id, Name: name}}},
			&pb.ACLChange{Change: &pb.ACLChange_Role{Role: &pb.Role{Id: service.Id, Name: name}}},
			&pb.ACLChange{Change: &pb.ACLChange_DeleteToken{DeleteToken: service.Id}})
		return &pb.Command{Change: &pb.Command_Acl{Acl: change}}
	}
	holder := AgentIDOf(name, []byte(pick(rng, "old", "old", "old", "new")))
	batch := &pb.SyncCommand{Node: name, Holder: string(holder), Batch: s.Index + 1, After: s.SyncState(holder).GetLastBatch(), Recover: rng.IntN(3) == 0}
	if owner.AgentID() != holder {
		batch.Replaces = []*pb.Owner{owner}
	}
	for _, edit := range []*pb.Edit{
		{Edit: &pb.Edit_Node{Node: node}}, {Edit: &pb.Edit_Service{Service: service}}, {Edit: &pb.Edit_Check{Check: check}},
		pick(rng, &pb.Edit{Edit: &pb.Edit_RemoveService{RemoveService: pick(rng, someIDs...)}}, &pb.Edit{Edit: &pb.Edit_RemoveCheck{RemoveCheck: "c"}}),
	} {
		if rng.IntN(3) > 0 {
			batch.Edits = append(batch.Edits, edit)
		}
	}
	return &pb.Command{Change: &pb.Command_Sync{Sync: batch}}
}

func someTopics() []Topic {
	topics := []Topic{{Kind: pb.TopicKind_TOPIC_NODES}, {Kind: pb.TopicKind_TOPIC_NAMES}}
	for _, health := range []bool{false, true} {
		topics = append(topics, NewTopic(pb.TopicKind_TOPIC_INSTANCES, "", health))
		for _, name := range someNames[1:] {
			topics = append(topics, NewTopic(pb.TopicKind_TOPIC_SERVICE, name, health))
		}
		for _, name := range slices.Concat(someNodes[1:], someNodeIDs[1:]) {
			topics = append(topics, NewTopic(pb.TopicKind_TOPIC_NODE, name, health))
		}
	}
	return append(topics, NewTopic(pb.TopicKind_TOPIC_STATE, AnyState, true), NewTopic(pb.TopicKind_TOPIC_STATE, "critical", true))
}

type topicKey struct {
	topic Topic
	key   string
}

func encode(t *testing.T, m proto.Message) string {
	raw, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		t.Error(err)
	}
	return string(raw)
}

func entries(t *testing.T, s *State) map[topicKey]string {
	all := map[topicKey]string{}
	for _, topic := range someTopics() {
		for _, key := range s.Keys(topic) {
			if entry := topic.Narrow(s.Entry(topic, key)); entry != nil {
				all[topicKey{topic, key}] = encode(t, entry)
			}
		}
	}
	return all
}

func TestFollowingChangesGivesTheSameAsReadingAfresh(t *testing.T) {
	for seed := range uint64(3) {
		rng, h := rand.New(rand.NewPCG(seed, 0)), &history{New()}
		followed, checks := map[topicKey]string{}, map[[2]string]*pb.Check{}
		for range 250 {
			old, before, command := h.State, maps.Clone(followed), randomCommand(rng, h.State)
			when := fmt.Sprintf("seed %d, after %v", seed, command)
			meanwhile := make(chan map[topicKey]string, 1)
			go func() { meanwhile <- entries(t, old) }()
			changes, err := h.apply(command)
			if !maps.Equal(<-meanwhile, before) || !maps.Equal(entries(t, old), before) || err != nil && changes.Instances != nil {
				t.Fatalf("%s: the old State changed, or a refused command did something (%v)", when, err)
			}

			for _, place := range changes.Instances {
				for topic, key := range place.Topics() {
					delete(followed, topicKey{topic, key})
					if entry := topic.Narrow(h.Entry(topic, key)); entry != nil && slices.Contains(someTopics(), topic) {
						followed[topicKey{topic, key}] = encode(t, entry)
					}
				}
			}
			fresh := entries(t, h.State)
			for _, side := range []map[topicKey]string{before, followed, fresh} {
				for k := range side {
					if followed[k] != fresh[k] {
						t.Fatalf("%s: a follower of %v has %q wrong", when, k.topic, k.key)
					}
					if before[k] != fresh[k] && h.TopicIndex(k.topic) != h.Index {
						t.Fatalf("%s: %v changed and its index did not", when, k.topic)
					}
				}
			}
			for _, topic := range someTopics() {
				if h.TopicIndex(topic) < old.TopicIndex(topic) {
					t.Fatalf("%s: the index of %v went back", when, topic)
				}
			}

			for _, change := range changes.Checks {
				checks[[2]string{string(change.Agent), change.ID}] = change.Check
			}
			for k, check := range checks {
				if h.Check(h.NodeOf(pb.AgentID(k[0])).GetName(), k[1]) != check {
					t.Fatalf("%s: the last change of check %v is not what is stored", when, k)
				}
			}
			for node := range h.Agents() {
				if n := len(slices.Collect(h.Checks(node.Name))) + len(slices.Collect(h.services.values(Fold(node.Name)))); h.ItemCount(node.Name) != n {
					t.Fatalf("%s: %s counts %d items of %d", when, node.Name, h.ItemCount(node.Name), n)
				}
			}
		}
	}
}

func snapshotOf(t *testing.T, s *State) (records []*pb.SnapshotRecord) {
	if err := s.Snapshot(func(r *pb.SnapshotRecord) error { records = append(records, proto.CloneOf(r)); return nil }); err != nil {
		t.Fatal(err)
	}
	return records
}

func restoreFrom(records []*pb.SnapshotRecord) (*State, error) {
	return Restore(func(yield func(*pb.SnapshotRecord, error) bool) {
		for _, r := range records {
			if !yield(r, nil) {
				return
			}
		}
	})
}

func TestRestoredCatalogGoesOnAsTheOriginalDoes(t *testing.T) {
	for seed := range uint64(5) {
		rng, h := rand.New(rand.NewPCG(seed, 1)), &history{New()}
		for range 100 {
			_, _ = h.apply(randomCommand(rng, h.State)) // a refusal is as good a history as any
		}
		records := snapshotOf(t, h.State)
		for i := range records {
			_, cutOff := restoreFrom(records[:i])
			_, holed := restoreFrom(slices.Delete(slices.Clone(records), i, i+1))
			if cutOff == nil || holed == nil {
				t.Fatalf("seed %d, record %d: cut off there gave %v, and without it %v", seed, i, cutOff, holed)
			}
		}
		state, err := restoreFrom(records)
		if err != nil {
			t.Fatal(err)
		}
		restored := &history{state}
		for range 30 {
			same := func(a, b *pb.SnapshotRecord) bool { return proto.Equal(a, b) }
			if !maps.Equal(entries(t, h.State), entries(t, restored.State)) || !slices.EqualFunc(snapshotOf(t, h.State), snapshotOf(t, restored.State), same) {
				t.Fatalf("seed %d: the catalogs differ at index %d", seed, h.Index)
			}
			command := randomCommand(rng, h.State)
			_, got := restored.apply(proto.CloneOf(command))
			if _, want := h.apply(command); fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("seed %d: %v gave %v, want %v", seed, command, got, want)
			}
		}
	}
}
