package server

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/lease"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/raftstore"
)

// A list of critical or warning checks does not look at each check when it is first read.
func TestFirstListOfAStatusMissesNoWayToHaveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, shape{catalog: 20, node: 10, service: 5})
		report := func(n int, status pb.Status, left time.Duration) {
			m.version++
			now := m.clock.Now()
			m.leases.Receive(pb.AgentID(m.agent(n)), &pb.LinkUp{SentAt: int64(now), Leases: []*pb.Lease{{
				CheckId: checkID(n), Version: m.version, Status: status, Deadline: int64(now + left), Ttl: int64(time.Hour),
			}}})
		}
		m.sync(0, m.check(0, pb.Status_CRITICAL), m.check(1, pb.Status_WARNING))
		report(2, pb.Status_CRITICAL, time.Hour)
		report(3, pb.Status_WARNING, time.Hour)
		report(4, pb.Status_PASSING, 0)
		for _, command := range []*pb.Command{
			{Change: &pb.Command_Marks{Marks: &pb.ExpiryRecords{Marks: []*pb.ExpiryRecord{{
				Owner: &pb.Owner{Node: "node-0", Holder: m.agent(5)}, CheckId: checkID(5), Floor: firstVersion, Expiry: &pb.Expiry{Version: m.version},
			}}}}},
			{Change: &pb.Command_Drain{Drain: &pb.DrainChange{Drain: &pb.Drain{Node: "node-0", ServiceName: serviceName(2), ServiceId: instanceID(6)}}}},
			{Change: &pb.Command_Departures{Departures: &pb.NodeStatusChanges{Time: 1, Failed: []*pb.Owner{{Node: "node-1", Holder: m.agent(10)}}}}},
		} {
			data, err := raftstore.Format.Seal(nil, command)
			if m.index++; err != nil || m.Apply(&raft.Log{Index: m.index, Type: raft.LogCommand, Data: data}) != nil {
				t.Fatalf("cannot apply %v: %v", command, err)
			}
		}
		for range time.Second / lease.TickEvery {
			time.Sleep(lease.TickEvery)
			m.leases.Tick(lease.Load{})
		}

		critical := []string{checkID(0), checkID(2), checkID(4), checkID(5), "_drain:" + instanceID(6), catalog.SerfCheckID}
		for n := 10; n < 20; n++ {
			critical = append(critical, checkID(n))
		}
		for status, want := range map[string][]string{"critical": critical, "warning": {checkID(1), checkID(3)}} {
			f, err := m.feeds.NewWatcher().Open(catalog.NewTopic(pb.TopicKind_TOPIC_STATE, status, true))
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			entries, err := f.Answer(m.reader).DecodeEntries()
			if err != nil {
				t.Fatal(err)
			}
			for _, entry := range entries {
				got = append(got, entry.Checks[0].Id)
			}
			slices.Sort(want)
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("%s are %q, want %q", status, got, want)
			}
		}
	})
}
