package catalog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/catalog/internal/oracle"
	"github.com/muster-registry/muster/internal/pb"
)

// widened gives a random command more IDs and longer records, so that nodes have many pages and free slots.
func widened(rng *rand.Rand, command *pb.Command) *pb.Command {
	for range 30 {
		if command.GetSync() == nil {
			break
		}
		id := fmt.Sprint("s", rng.IntN(60))
		command.GetSync().Edits = append(command.GetSync().Edits, pick(rng,
			&pb.Edit{Edit: &pb.Edit_Service{Service: &pb.Service{Id: id, Name: pick(rng, someNames...), Meta: map[string]string{"a": strings.Repeat("x", rng.IntN(3)*400), "b": ""}}}},
			&pb.Edit{Edit: &pb.Edit_Check{Check: &pb.Check{Id: fmt.Sprint("c", rng.IntN(80)), ServiceId: pick(rng, "", id, id, id), Status: pb.Status(1 + rng.IntN(3)), Output: strings.Repeat("é", pick(rng, 0, 150, 6000))}}},
			pick(rng, &pb.Edit{Edit: &pb.Edit_RemoveService{RemoveService: id}}, &pb.Edit{Edit: &pb.Edit_RemoveCheck{RemoveCheck: fmt.Sprint("c", rng.IntN(80))}})))
	}
	command.Time = rng.Int64()
	return command
}

func TestPagedCatalogAgreesWithTheOracle(t *testing.T) {
	for seed := range uint64(40) {
		rng, state, old := rand.New(rand.NewPCG(seed, 2)), New(), oracle.New()
		for range 60 {
			txn, oldTxn := state.Begin(), old.Begin()
			for range 1 + rng.IntN(4) {
				command := randomCommand(rng, &txn.State)
				if seed%2 == 1 {
					command = widened(rng, command)
				}
				want := oldTxn.Apply(txn.Index+1, proto.CloneOf(command))
				if got := txn.Apply(txn.Index+1, command); fmt.Sprint(got) != fmt.Sprint(want) {
					t.Fatalf("seed %d: got %v, want %v", seed, got, want)
				}
			}
			var changes Changes
			var oldChanges oracle.Changes
			state, changes = txn.Commit()
			old, oldChanges = oldTxn.Commit()
			same := func(what string, got, want any) {
				t.Helper()
				if fmt.Sprint(got) != fmt.Sprint(want) {
					t.Fatalf("seed %d, index %d: %s is\n%.2000v, want\n%.2000v", seed, state.Index, what, fmt.Sprint(got), fmt.Sprint(want))
				}
			}
			var records []*pb.SnapshotRecord
			_ = old.Snapshot(func(r *pb.SnapshotRecord) error { records = append(records, r); return nil })
			same("the snapshot's equality", slices.EqualFunc(snapshotOf(t, state), records, func(a, b *pb.SnapshotRecord) bool { return proto.Equal(a, b) }), true)
			same("counts", state.Counts(), old.Counts())
			same("agents", changes.Agents, oldChanges.Agents)
			same("disturbed", changes.Disturbed, oldChanges.Disturbed)
			same("items", slices.Sorted(slices.Values(strings.Split(strings.Trim(fmt.Sprint(changes.Items), "[{}]"), "} {"))),
				slices.Sorted(slices.Values(strings.Split(strings.Trim(fmt.Sprint(oldChanges.Items), "[{}]"), "} {"))))
			same("the number of check changes", len(changes.Checks), len(oldChanges.Checks))
			want := map[topicKey]string{}
			for _, topic := range someTopics() {
				for _, key := range old.Keys(oracle.Topic(topic)) {
					if entry := oracle.Topic(topic).Narrow(old.Entry(oracle.Topic(topic), key)); entry != nil {
						if topic.Kind == pb.TopicKind_TOPIC_STATE {
							entry.Node = &pb.Node{Name: entry.Node.Name}
							if s := entry.Service; s != nil {
								entry.Service = &pb.Service{Id: s.Id, Name: s.Name, Tags: s.Tags}
							}
						}
						want[topicKey{topic, key}] = string(encode(entry))
					}
				}
				// The oracle also moves the index of absent names when a name's only instance is replaced.
				if len(old.Keys(oracle.Topic(topic))) > 0 {
					same(fmt.Sprint("the index of ", topic), state.TopicIndex(topic), old.TopicIndex(oracle.Topic(topic)))
				}
			}
			same("the entries' equality", maps.Equal(entries(state), want), true)
			for agent := range state.Agents() {
				same("held", state.Held(agent), old.Held(agent))
				same("the digest", state.Digest(agent), old.Digest(agent))
				same("summaries", maps.Collect(state.Summaries(agent)), maps.Collect(old.Summaries(agent)))
			}
		}
	}
}
