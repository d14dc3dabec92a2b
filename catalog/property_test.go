package catalog

import (
	"fmt"
	"iter"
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
	switch rng.IntN(13) {
	case 12:
		drain := &pb.Drain{Node: name, ServiceId: check.ServiceId}
		if drain.ServiceId != "" {
			drain.ServiceName = service.Name
		}
		return &pb.Command{Change: &pb.Command_Drain{Drain: &pb.DrainChange{Drain: drain, Undo: pick(rng, true, false)}}}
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

// canonical gives equal entries equal text.
func canonical(topic Topic, entry *Entry) string {
	return string(encode(decode[pb.Entry](encoded(entry.AppendTo(nil, topic)))))
}

func entries(s *State) map[topicKey]string {
	all := map[topicKey]string{}
	for _, topic := range someTopics() {
		for entry := range s.Entries(topic, "") {
			if topic.Narrow(entry) != nil {
				all[topicKey{topic, entry.Key}] = canonical(topic, entry)
			}
		}
	}
	return all
}

// mentions reports whether changes name an entry, for a topic that needs to hear of them.
func mentions(changes Changes, k topicKey) bool {
	if k.topic.Kind == pb.TopicKind_TOPIC_NAMES {
		return slices.Contains(changes.Names, k.key)
	}
	node, _ := unpair(k.key)
	return slices.ContainsFunc(changes.Instances, func(c InstanceChange) bool {
		return (c.Key() == k.key || c.Key() == pair(node, "")) && (k.topic.Health || c.Extent == Listing)
	})
}

func TestChangesNameEveryEntryThatDiffers(t *testing.T) {
	for seed := range uint64(3) {
		rng, h := rand.New(rand.NewPCG(seed, 0)), &history{New()}
		fresh, checks := map[topicKey]string{}, map[[2]string]StoredCheck{}
		for range 250 {
			old, before, command := h.State, fresh, randomCommand(rng, h.State)
			when := fmt.Sprintf("seed %d, after %v", seed, command)
			meanwhile := make(chan map[topicKey]string, 1)
			go func() { meanwhile <- entries(old) }()
			changes, err := h.apply(command)
			if !maps.Equal(<-meanwhile, before) || !maps.Equal(entries(old), before) || err != nil && changes.Instances != nil {
				t.Fatalf("%s: the old State changed, or a refused command did something (%v)", when, err)
			}

			fresh = entries(h.State)
			for _, side := range []map[topicKey]string{before, fresh} {
				for k := range side {
					if before[k] != fresh[k] && (!mentions(changes, k) || h.TopicIndex(k.topic) != h.Index) {
						t.Fatalf("%s: %q changed in %v, and the changes or its index do not say so", when, k.key, k.topic)
					}
					if entry := k.topic.Narrow(h.Entry(k.topic, k.key)); entry == nil && fresh[k] != "" || entry != nil && canonical(k.topic, entry) != fresh[k] {
						t.Fatalf("%s: %v has %q otherwise by its key than in a listing", when, k.topic, k.key)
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
				if h.StoredCheck(h.NodeOf(pb.AgentID(k[0])).GetName(), k[1]).encoded != check.encoded {
					t.Fatalf("%s: the last change of check %v is not what is stored", when, k)
				}
			}
		}
	}
}

func TestRunningTotalsMatchWhatTheySumUp(t *testing.T) {
	rng, h := rand.New(rand.NewPCG(1, 3)), &history{New()}
	critical := NewTopic(pb.TopicKind_TOPIC_STATE, "critical", true)
	for range 1000 {
		old := h.State
		_, _ = h.apply(randomCommand(rng, h.State)) // a refusal is as good a history as any
		for agent := range h.Agents() {
			followed := maps.Collect(old.Summaries(agent))
			for _, change := range h.ItemChangesSince(old, agent) {
				if followed[change.Key] = change.Is; change.Is == (Summary{}) {
					delete(followed, change.Key)
				}
			}
			if !maps.Equal(followed, maps.Collect(h.Summaries(agent))) {
				t.Fatalf("at index %d the changes of %s do not lead to its summaries", h.Index, agent)
			}
			digest, inventory := h.Digest(agent), h.InventoryDigest(agent)
			for _, held := range h.Held(agent) {
				digest -= held.Hash
			}
			for key, summary := range h.Summaries(agent) {
				inventory -= summary.Hash(key)
			}
			if digest != 0 || inventory != 0 {
				t.Fatalf("at index %d the digests of %s are off by %d and %d", h.Index, agent, digest, inventory)
			}
		}
		keys := func(all iter.Seq[*Entry]) (keys []string) {
			for entry := range all {
				if critical.Narrow(entry) != nil {
					keys = append(keys, entry.Key)
				}
			}
			return keys
		}
		if got, want := keys(h.AilingEntries(critical, "", noDoubts)), keys(h.Entries(critical, "")); !slices.Equal(got, want) {
			t.Fatalf("at index %d the ailing entries are %q, want %q", h.Index, got, want)
		}
	}
}

func noDoubts(pb.AgentID) []ItemKey { return nil }

func TestListingGoesOnFromEachBookmark(t *testing.T) {
	rng, h := rand.New(rand.NewPCG(1, 4)), &history{New()}
	for range 300 {
		_, _ = h.apply(randomCommand(rng, h.State))
		for _, topic := range someTopics() {
			all := slices.Collect(h.Entries(topic, ""))
			for i, entry := range all {
				if rest := slices.Collect(h.Entries(topic, entry.Next())); len(rest) != len(all)-i-1 || len(rest) > 0 && rest[0].Key != all[i+1].Key {
					t.Fatalf("at index %d, %v has %d entries after number %d of %d", h.Index, topic, len(rest), i, len(all))
				}
			}
		}
	}
}

func snapshotOf(t *testing.T, s *State) (records []*pb.SnapshotRecord) {
	if err := s.Snapshot(func(r []byte) error { records = append(records, decode[pb.SnapshotRecord](encoded(r))); return nil }); err != nil {
		t.Fatal(err)
	}
	return records
}

func restoreFrom(records []*pb.SnapshotRecord) (*State, error) {
	return Restore(func(yield func([]byte, error) bool) {
		for _, r := range records {
			if !yield([]byte(encode(r)), nil) {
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
			if !maps.Equal(entries(h.State), entries(restored.State)) || !slices.EqualFunc(snapshotOf(t, h.State), snapshotOf(t, restored.State), same) {
				t.Fatalf("seed %d: the catalogs differ at index %d", seed, h.Index)
			}
			for agent := range h.Agents() {
				if h.Digest(agent) != restored.Digest(agent) || h.InventoryDigest(agent) != restored.InventoryDigest(agent) {
					t.Fatalf("seed %d: the digests of %s differ at index %d", seed, agent, h.Index)
				}
			}
			command := randomCommand(rng, h.State)
			_, got := restored.apply(proto.CloneOf(command))
			if _, want := h.apply(command); fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("seed %d: %v gave %v, want %v", seed, command, got, want)
			}
		}
	}
}
