package catalog

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

// history applies commands one to a Txn.
type history struct{ *State }

func (h *history) apply(command *pb.Command) (Changes, error) {
	txn := h.Begin()
	err := txn.Apply(h.Index+1, command)
	state, changes := txn.Commit()
	h.State = state
	return changes, err
}

func (h *history) must(t *testing.T, command *pb.Command) Changes {
	t.Helper()
	changes, err := h.apply(command)
	if err != nil {
		t.Fatal(err)
	}
	return changes
}

// batch is the next one of the agent on a node, whose holder has the node's name.
func (h *history) batch(node string, edits ...*pb.Edit) *pb.Command {
	after := h.SyncState(pb.AgentID(node)).GetLastBatch()
	return &pb.Command{Change: &pb.Command_Sync{Sync: &pb.SyncCommand{Node: node, Holder: node, Batch: after + 1, After: after, Edits: edits}}}
}

func nodeEdit(name string) *pb.Edit {
	return &pb.Edit{Edit: &pb.Edit_Node{Node: &pb.Node{Name: name, Address: "10.0.0.1"}}}
}

func serviceEdit(name string, tags ...string) *pb.Edit {
	return &pb.Edit{Edit: &pb.Edit_Service{Service: &pb.Service{Id: name, Name: name, Tags: tags, EnableTagOverride: true}}}
}

func checkEdit(output string, floor uint64) *pb.Edit {
	check := &pb.Check{Id: "ttl", ServiceId: "web", Type: pb.CheckType_TTL, Status: pb.Status_PASSING, Output: output, LeaseFloor: floor}
	return &pb.Edit{Edit: &pb.Edit_Check{Check: check}}
}

func withWeb(t *testing.T) *history {
	h := &history{New()}
	h.must(t, h.batch("a", nodeEdit("a"), serviceEdit("web", "v1"), checkEdit("", 5)))
	return h
}

func TestBatchAppliesOnceAndInTurn(t *testing.T) {
	h := withWeb(t)
	duplicate, ahead := h.batch("a", serviceEdit("db")), h.batch("a", serviceEdit("db"))
	ahead.GetSync().After = 9
	h.must(t, h.batch("a", serviceEdit("cache")))
	for name, command := range map[string]*pb.Command{"duplicate": duplicate, "ahead": ahead, "no node": h.batch("b", serviceEdit("db"))} {
		if changes, err := h.apply(command); !errors.Is(err, ErrOutOfTurn) || changes.Instances != nil {
			t.Errorf("%s: %v, changing %v", name, err, changes.Instances)
		}
	}
	if session := h.SyncState("a"); session.LastBatch != 2 || session.HighestVersion != 5 || h.Service("A", "cache") == nil || h.Service("a", "db") != nil {
		t.Errorf("session %v, counts %+v", session, h.Counts())
	}
	if _, err := h.apply(&pb.Command{}); !errors.Is(err, ErrUnknownCommand) {
		t.Errorf("an empty command gave %v", err)
	}
}

func TestTakeoverMustNameItsPredecessor(t *testing.T) {
	h := withWeb(t)
	claim := h.batch("heir", nodeEdit("A"))
	claim.GetSync().Node = "A"
	if _, err := h.apply(claim); !errors.Is(err, ErrOutOfTurn) {
		t.Fatalf("a claim to a taken name gave %v", err)
	}
	claim.GetSync().Replaces = []*pb.Owner{{Node: "a", Holder: "a"}}
	changes := h.must(t, claim)
	if !slices.Equal(changes.Agents, []AgentChange{{"a", false}, {"heir", true}}) || h.Service("a", "web") != nil || h.SyncState("a") != nil {
		t.Errorf("holders %v, service %v", changes.Agents, h.Service("a", "web"))
	}
	h.must(t, &pb.Command{Change: &pb.Command_Departures{Departures: &pb.NodeStatusChanges{Left: claim.GetSync().Replaces}}})
	if h.NodeOf("heir") == nil {
		t.Error("the old agent's departure removed the new one's node")
	}
}

func TestOverridingTagsStayUntilTheAgentChangesItsOwn(t *testing.T) {
	h := withWeb(t)
	hash := HashService(h.Service("a", "web"))
	override := &pb.Registration{Node: &pb.Node{Name: "a"}, SkipNodeUpdate: true, Service: serviceEdit("web", "primary").GetService()}
	changes := h.must(t, &pb.Command{Change: &pb.Command_Register{Register: override}})
	h.must(t, h.batch("a", serviceEdit("web", "v1")))
	if web := h.Service("a", "web"); web.Tags[0] != "primary" || HashService(web) != hash || !slices.Equal(changes.Disturbed, []pb.AgentID{"a"}) {
		t.Errorf("after a resync: %v; disturbed %v", web, changes.Disturbed)
	}
	h.must(t, h.batch("a", serviceEdit("web", "v2")))
	if web := h.Service("a", "web"); web.Tags[0] != "v2" {
		t.Errorf("after the agent's change: %v", web)
	}
}

func TestFailureIsRecordedUntilItsAgentRecovers(t *testing.T) {
	h := withWeb(t)
	want := func(status pb.Status) {
		t.Helper()
		checks := h.Entry(NewTopic(pb.TopicKind_TOPIC_SERVICE, "WEB", true), pair("a", "web")).Checks
		if len(checks) != 2 || checks[0].ID != SerfCheckID || checks[0].Status != status {
			t.Fatalf("checks %v, want two, with serfHealth %v", checks, status)
		}
	}
	h.must(t, &pb.Command{Change: &pb.Command_Departures{Departures: &pb.NodeStatusChanges{Failed: []*pb.Owner{{Node: "a", Holder: "a"}}, Time: 1}}})
	want(pb.Status_CRITICAL)
	h.must(t, h.batch("a", nodeEdit("a"), checkEdit("fine", 6)))
	h.must(t, &pb.Command{Change: &pb.Command_Deregister{Deregister: &pb.Deregistration{Node: "a", CheckId: SerfCheckID}}})
	want(pb.Status_CRITICAL)
	recovery := h.batch("a")
	recovery.GetSync().Recover = true
	h.must(t, recovery)
	want(pb.Status_PASSING)
}

func TestMarks(t *testing.T) {
	h := withWeb(t)
	mark := func(holder string, floor, judged, overruledBy uint64) *pb.Command {
		m := &pb.ExpiryRecord{Owner: &pb.Owner{Node: "a", Holder: holder}, CheckId: "ttl", Floor: floor, OverruledBy: overruledBy}
		if judged != 0 {
			m.Expiry = &pb.Expiry{Version: judged}
		}
		return &pb.Command{Change: &pb.Command_Marks{Marks: &pb.ExpiryRecords{Marks: []*pb.ExpiryRecord{m}}}}
	}
	step := func(name string, command *pb.Command, want uint64) {
		t.Helper()
		if h.must(t, command); h.Check("a", "ttl").Expiry.GetVersion() != want {
			t.Errorf("%s: expiry %v, want version %d", name, h.Check("a", "ttl").Expiry, want)
		}
	}
	step("for another agent", mark("b", 5, 7, 0), 0)
	step("for an older status", mark("a", 4, 7, 0), 0)
	step("a mark", mark("a", 5, 7, 0), 7)
	step("an older mark", mark("a", 5, 6, 0), 7)
	step("overruled by the same lease", mark("a", 5, 0, 7), 7)
	step("a new output", h.batch("a", checkEdit("new", 5)), 7)
	step("overruled by a newer lease", mark("a", 5, 0, 8), 0)
	step("marked again", mark("a", 5, 9, 0), 9)
	step("a new status", h.batch("a", checkEdit("new", 10)), 0)
}

func TestOnlyATopicsOwnChangesMoveItsIndex(t *testing.T) {
	h := withWeb(t)
	h.must(t, h.batch("b", nodeEdit("b"), serviceEdit("db")))
	for _, topic := range []Topic{
		NewTopic(pb.TopicKind_TOPIC_SERVICE, "web", true), NewTopic(pb.TopicKind_TOPIC_SERVICE, "absent", true),
		NewTopic(pb.TopicKind_TOPIC_NODE, "a", true), NewTopic(pb.TopicKind_TOPIC_NODES, "", false),
	} {
		before := h.TopicIndex(topic)
		h.must(t, h.batch("b", serviceEdit("db", topic.Name, "changed")))
		h.must(t, h.batch("a", nodeEdit("a"), serviceEdit("web", "v1"), checkEdit("", 5)))
		if after := h.TopicIndex(topic); after != before || after == 0 {
			t.Errorf("%v moved from %d to %d", topic, before, after)
		}
	}
}

func TestValidationNamesTheField(t *testing.T) {
	service := func(edit func(*pb.Service)) error {
		s := &pb.Service{Id: "web", Name: strings.Repeat("n", MaxNameBytes), Tags: make([]string, MaxTags), Port: 65535, PassingWeight: 1}
		edit(s)
		return ValidateService(s)
	}
	if err := service(func(*pb.Service) {}); err != nil {
		t.Errorf("at the limits: %v", err)
	}
	for want, err := range map[string]error{
		"name is 513 bytes": service(func(s *pb.Service) { s.Name += "n" }),
		"Tags has 1025":     service(func(s *pb.Service) { s.Tags = append(s.Tags, "") }),
		"Port":              service(func(s *pb.Service) { s.Port++ }),
		"Weights":           service(func(s *pb.Service) { s.PassingWeight = 0 }),
		"NUL":               service(func(s *pb.Service) { s.Id = "a\x00b" }),
		"UTF-8":             service(func(s *pb.Service) { s.Tags[0] = "\xff" }),
		"Address [::]":      service(func(s *pb.Service) { s.Address = "[::]" }),
		`Meta key "a b"`:    service(func(s *pb.Service) { s.Meta = map[string]string{"a b": ""} }),
		"UUID":              ValidateNode(&pb.Node{Name: "a", Id: "1"}),
		"Node is missing":   ValidateNode(nil),
		"Status":            ValidateCheck(&pb.Check{Id: "c"}),
		"Output":            ValidateCheck(&pb.Check{Id: "c", Status: pb.Status_PASSING, Output: strings.Repeat("x", MaxOutputBytes+1)}),
	} {
		if !errors.Is(err, errkind.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestStoredExternalCheckWithATTLNeverPasses(t *testing.T) {
	h := withWeb(t)
	h.must(t, &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{
		Node: &pb.Node{Name: "outside", Address: "192.0.2.1"}, Service: &pb.Service{Id: "db", Name: "db"},
		Checks: []*pb.Check{{Id: "beat", ServiceId: "db", Status: pb.Status_PASSING, Definition: &pb.CheckDefinition{Ttl: 1}}},
	}}})
	key := pair("outside", "db")
	if checks := h.Entry(NewTopic(pb.TopicKind_TOPIC_SERVICE, "db", true), key).Checks; checks[0].Status != pb.Status_CRITICAL {
		t.Errorf("it is shown as %v", checks[0])
	}
	if ailing := slices.Collect(h.AilingEntries(NewTopic(pb.TopicKind_TOPIC_STATE, "critical", true), "", noDoubts)); len(ailing) != 1 || ailing[0].Key != key {
		t.Errorf("the ailing entries are %v", ailing)
	}
}
