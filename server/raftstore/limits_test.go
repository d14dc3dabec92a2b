package raftstore_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/raftstore"
)

// The leader's limits on ACL records.
const maxGrants, maxACLNameBytes, maxDescriptionBytes = 256, 256, 4096

// text is of a length, and differs for each n.
func text(n, length int) string {
	start := fmt.Sprint(n, "-")
	return start + strings.Repeat("x", length-len(start))
}

func texts(count, length int) []string {
	list := make([]string, count)
	for n := range list {
		list[n] = text(n, length)
	}
	return list
}

func pairs(count, keyLength, valueLength int) map[string]string {
	all := map[string]string{}
	for n := range count {
		all[text(n, keyLength)] = text(n, valueLength)
	}
	return all
}

func largestMeta() map[string]string {
	return pairs(catalog.MaxMetaPairs, catalog.MaxMetaKeyBytes, catalog.MaxMetaValueBytes)
}

func largestNode() *pb.Node {
	name := text(0, catalog.MaxNameBytes)
	return &pb.Node{Name: name, Address: name, Meta: largestMeta(), TaggedAddresses: pairs(catalog.MaxTaggedAddresses, len(name), len(name))}
}

func largestService(n int) *pb.Service {
	name := text(n, catalog.MaxNameBytes)
	service := &pb.Service{
		Id: name, Name: name, Address: name, Port: 65535, PassingWeight: 65535, WarningWeight: 65535, SocketPath: text(n, catalog.MaxTagBytes),
		Tags: texts(catalog.MaxTags, catalog.MaxTagBytes), Meta: largestMeta(), TaggedAddresses: map[string]*pb.ServiceAddress{},
	}
	for _, key := range texts(catalog.MaxTaggedAddresses, catalog.MaxNameBytes) {
		service.TaggedAddresses[key] = &pb.ServiceAddress{Address: name, Port: 65535}
	}
	return service
}

func largestCheck(n int, service string, status pb.Status) *pb.Check {
	name := text(n, catalog.MaxNameBytes+64)
	return &pb.Check{
		Id: name, Name: name, ServiceId: service, Status: status, Notes: text(n, catalog.MaxNotesBytes), Output: text(n, catalog.MaxOutputBytes),
		Definition: &pb.CheckDefinition{
			Target: text(n, 8<<10), Header: map[string]*pb.Strings{"X": {Values: []string{text(n, 32<<10-1)}}},
			Body: text(n, 64<<10), Args: []string{text(n, 64<<10)},
		},
	}
}

func registration(t *testing.T, node *pb.Node, service *pb.Service, checks ...*pb.Check) *pb.Command {
	must(t, catalog.ValidateNode(node))
	if service != nil {
		must(t, catalog.ValidateService(service))
	}
	for _, check := range checks {
		must(t, catalog.ValidateCheck(check))
	}
	return &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{Node: node, Service: service, Checks: checks}}}
}

func largestRecords(t *testing.T) (commands []*pb.Command) {
	for n := range 4 {
		commands = append(commands, registration(t, largestNode(), largestService(n)))
	}
	service := largestService(0)
	var checks []*pb.Check
	for n := range catalog.MaxChecksPerService {
		checks = append(checks, largestCheck(n, service.Id, pb.Status_PASSING))
	}
	commands = append(commands, registration(t, largestNode(), service, checks...))
	for n := range catalog.MaxTransitions {
		commands = append(commands, registration(t, largestNode(), nil, largestCheck(0, service.Id, pb.Status_CRITICAL-pb.Status(n%2))))
	}
	drain := &pb.Drain{Node: largestNode().Name, ServiceName: service.Name, ServiceId: service.Id, Reason: text(0, catalog.MaxTagBytes)}
	must(t, catalog.ValidateDrain(drain))
	return append(commands, &pb.Command{Change: &pb.Command_Drain{Drain: &pb.DrainChange{Drain: drain}}})
}

func mostItems(t *testing.T) []*pb.Command {
	node, checks := &pb.Node{Name: "full", Address: "192.0.2.1"}, make([]*pb.Check, catalog.MaxItemsPerNode)
	for n := range checks {
		checks[n] = &pb.Check{Id: fmt.Sprint(n), Status: pb.Status_PASSING}
	}
	return []*pb.Command{registration(t, node, nil, checks...)}
}

func mostDrains(*testing.T) (commands []*pb.Command) {
	for n := range catalog.MaxDrains {
		commands = append(commands, &pb.Command{Change: &pb.Command_Drain{Drain: &pb.DrainChange{Drain: &pb.Drain{Node: fmt.Sprint(n)}}}})
	}
	return commands
}

func largestACLs(*testing.T) (commands []*pb.Command) {
	add := func(change *pb.ACLChange) {
		commands = append(commands, &pb.Command{Change: &pb.Command_Acl{Acl: change}})
	}
	description, datacenters := text(0, maxDescriptionBytes), texts(maxGrants, 64)
	grants, roles := &pb.Grants{}, []*pb.Reference{}
	for _, name := range texts(maxGrants, maxACLNameBytes) {
		grants.Policies = append(grants.Policies, &pb.Reference{Id: name})
		grants.Services = append(grants.Services, &pb.Identity{Name: name, Datacenters: datacenters})
		grants.Nodes = append(grants.Nodes, &pb.Identity{Name: name, Datacenters: datacenters[:1]})
		roles = append(roles, &pb.Reference{Id: name})
	}
	for n, name := range texts(maxGrants, maxACLNameBytes) {
		policy, role := &pb.Policy{Id: name, Name: name}, &pb.Role{Id: name, Name: name}
		if n == maxGrants-1 {
			policy.Description, policy.Datacenters, policy.Rules = description, datacenters, "#"+text(0, acl.MaxRulesSize-1)
			role.Description, role.Grants = description, grants
		}
		add(&pb.ACLChange{Change: &pb.ACLChange_Policy{Policy: policy}})
		add(&pb.ACLChange{Change: &pb.ACLChange_Role{Role: role}})
	}
	add(&pb.ACLChange{Change: &pb.ACLChange_Token{Token: &pb.Token{AccessorId: "a", SecretId: "s", Description: description, Grants: grants, Roles: roles}}})
	return commands
}

// throughLog builds a catalog from commands that were stored in one transaction, and read back after a restart.
func throughLog(t *testing.T, commands []*pb.Command) *catalog.State {
	dir, entries := t.TempDir(), make([]*raft.Log, len(commands))
	for i, command := range commands {
		entries[i] = &raft.Log{Index: uint64(i + 1), Term: fixtureTerm, Data: sealed(t, raftstore.Format, "", command)}
	}
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	must(t, store.StoreLogs(entries))
	must(t, store.Close())

	store, err = raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	txn := catalog.New().Begin()
	for i, want := range commands {
		entry, command := &raft.Log{}, &pb.Command{}
		must(t, store.GetLog(uint64(i+1), entry))
		must(t, raftstore.Format.Open(nil, entry.Data, command))
		if !proto.Equal(command, want) {
			t.Fatalf("entry %d has changed", entry.Index)
		}
		must(t, txn.Apply(entry.Index, command))
	}
	must(t, store.Close())
	state, _ := txn.Commit()
	return state
}

func TestLogAndBackupKeepWhatIsAtALimit(t *testing.T) {
	for name, test := range map[string]struct {
		commands func(*testing.T) []*pb.Command
		want     catalog.Counts
	}{
		"largest records":     {largestRecords, catalog.Counts{Nodes: 1, Services: 4, Checks: catalog.MaxChecksPerService, Drains: 1}},
		"most items":          {mostItems, catalog.Counts{Nodes: 1, Checks: catalog.MaxItemsPerNode}},
		"most drains":         {mostDrains, catalog.Counts{Drains: catalog.MaxDrains}},
		"largest ACL records": {largestACLs, catalog.Counts{Policies: maxGrants, Roles: maxGrants, Tokens: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			state := throughLog(t, test.commands(t))
			var archive bytes.Buffer
			must(t, raftstore.WriteArchive(&archive, state))
			restored, err := raftstore.ReadArchive(&archive)
			must(t, err)
			want, err := records(state)
			must(t, err)
			got, err := records(restored)
			must(t, err)
			same := slices.EqualFunc(got, want, func(a, b *pb.SnapshotRecord) bool { return proto.Equal(a, b) })
			if !same || restored.Counts() != test.want {
				t.Errorf("restored %+v, want %+v; the records' being the same is %v", restored.Counts(), test.want, same)
			}
			// A frame is full at 1 MiB, so however many large items a node has, none comes near the reader's bound.
			for _, record := range want {
				if size := proto.Size(record); size > 6<<20 {
					t.Errorf("a frame has %d bytes", size)
				}
			}
		})
	}
}
