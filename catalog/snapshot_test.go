package catalog

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/pb"
)

// Instances like their siblings are saved field by field, and a node's items may fill several records.
func TestSnapshotKeepsEveryFieldOfEveryInstance(t *testing.T) {
	h := &history{New()}
	for n := range 2*savedAtOnce + 1 {
		service := &pb.Service{
			Id: fmt.Sprint(n), Name: "web", Tags: []string{fmt.Sprint("v", n/50)}, Address: "192.0.2.1", Port: uint32(1 + n), SocketPath: "/run/web",
			Meta: map[string]string{"zone": fmt.Sprint(n / 30)}, TaggedAddresses: map[string]*pb.ServiceAddress{"wan": {Port: uint32(n)}},
			PassingWeight: 3, WarningWeight: 2, EnableTagOverride: true, AgentTags: &pb.Strings{Values: []string{"own"}},
		}
		_, err := h.apply(&pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{
			Node: &pb.Node{Name: "node", Address: "192.0.2.1"}, Service: service,
			Checks: []*pb.Check{{Id: fmt.Sprint(n), ServiceId: service.Id, Status: pb.Status_PASSING}},
		}}})
		if err != nil {
			t.Fatal(err)
		}
	}
	restored, err := restoreFrom(snapshotOf(t, h.State))
	if err != nil {
		t.Fatal(err)
	}
	topic := NewTopic(pb.TopicKind_TOPIC_SERVICE, "web", true)
	for _, key := range h.Keys(topic) {
		if got, want := restored.Entry(topic, key), h.Entry(topic, key); !proto.Equal(got, want) {
			t.Fatalf("restored %v, want %v", got, want)
		}
	}
	sample := h.Service("node", "1").ProtoReflect()
	for i := range sample.Descriptor().Fields().Len() {
		if field := sample.Descriptor().Fields().Get(i); !sample.Has(field) {
			t.Errorf("this test gives no instance a %s", field.Name())
		}
	}
}

func TestLargestServicesDoNotShareARecord(t *testing.T) {
	h := &history{New()}
	for n := range 17 {
		tags := slices.Repeat([]string{strings.Repeat(string(rune('a'+n)), MaxTagBytes)}, MaxTags)
		h.must(t, &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{
			Node: &pb.Node{Name: "node", Address: "192.0.2.1"}, Service: &pb.Service{Id: fmt.Sprint(n), Name: "web", Tags: tags},
		}}})
	}
	services := 0
	err := h.Snapshot(func(record *pb.SnapshotRecord) error {
		services += len(record.GetItems().GetServices())
		if size := proto.Size(record); size > 2*MaxTags*MaxTagBytes {
			return fmt.Errorf("a record has %d bytes", size)
		}
		return nil
	})
	if err != nil || services != 17 {
		t.Errorf("%d of 17 services were saved: %v", services, err)
	}
}
