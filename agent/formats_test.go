package agent_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/formattest"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/raftstore"
)

// What the first release's files must go on meaning: for each path, pieces of its answer.
var (
	agentFixture = map[string][]string{
		"/v1/agent/self": {`"NodeID":"5f0c3c1e-7d58-4c0b-9a43-0e6d1f2b8a77"`},
		"/v1/agent/checks": {
			`"Type":"http"`, `"Type":"tcp"`, `"Type":"udp"`, `"Type":"grpc"`, `"Type":"alias"`, `"Notes":"new disk"`,
		},
		"/v1/health/service/web?passing": {
			`"ID":"web-1"`, `"Tags":["blue","grün"]`, `"version":"1.2"`, `"Port":8080`, `"wan":{"Address":"198.51.100.10","Port":443}`,
			`"Weights":{"Passing":10,"Warning":2}`, `"EnableTagOverride":true`, `"Notes":"for fifty years"`, `"Output":"all is well"`,
		},
	}
	snapshotFixture = map[string][]string{
		"/v1/health/history/service/db":  {`"Output":"größe ✓"`},
		"/v1/health/service/db":          {`"SocketPath":"/run/db.sock"`, `"HTTP":"https://192.0.2.3/health"`, `"X-Probe":["one","two"]`},
		"/v1/catalog/node/app-1":         {`"rack":"r1"`, `"wan":"198.51.100.1"`, `"Tags":["overridden"]`, `"Port":9090`},
		"/v1/health/history/service/api": {`"fine"`, `"server-1"`, `"2023-11-14T22:13:36Z"`},
		"/v1/catalog/drains":             {`"ServiceID":"api-1"`, `"Reason":"bad disk"`},
		"/v1/acl/policy/name/web":        {`"Description":"Runs the site"`, `"Datacenters":["dc1"]`},
		"/v1/acl/role/name/deployer":     {`"Name":"web"`},
		"/v1/acl/token/33333333-3333-4333-8333-333333333333": {
			`"SecretID":"22222222-2222-4222-8222-222222222222"`, `"Name":"deployer"`, `"ServiceName":"web"`, `"NodeName":"app-1"`, `"Local":true`,
		},
	}
	logFixture = map[string][]string{"/v1/catalog/node/latecomer": {`"Address":"192.0.2.4"`}}
)

func answersHold(t *testing.T, node *agenttest.Node, fixtures ...map[string][]string) {
	t.Helper()
	for _, fixture := range fixtures {
		for path, pieces := range fixture {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, node.URL+path, nil)
			formattest.Must(t, err)
			request.Close = true
			request.Header.Set("X-Consul-Token", agenttest.ManagementToken)
			response, err := http.DefaultClient.Do(request)
			formattest.Must(t, err)
			body, err := io.ReadAll(response.Body)
			formattest.Must(t, errors.Join(err, response.Body.Close()))
			for _, piece := range pieces {
				if !bytes.Contains(body, []byte(piece)) {
					t.Errorf("%s lacks %s: %s", path, piece, body)
				}
			}
		}
	}
}

func TestServerStartsOnTheFirstReleasesFiles(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{ACL: true, Configure: func(c *config.Config) {
		formattest.Must(t, os.CopyFS(c.DataDir, os.DirFS("../localstate/testdata/v1")))
		formattest.Must(t, os.CopyFS(c.DataDir, os.DirFS("../server/raftstore/testdata/v1")))
	}}).Servers[0]
	agenttest.Eventually(t, "the stored service is synced", func() bool {
		entries, _, err := node.Client.Health().Service(t.Context(), "web", api.Query{Passing: true})
		return err == nil && len(entries) == 1
	})
	answersHold(t, node, agentFixture, snapshotFixture, logFixture)
}

func TestFirstReleasesBackupIsRestored(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{ACL: true}).Servers[0]
	archive, err := os.ReadFile("../server/raftstore/testdata/v1/backup.snap")
	formattest.Must(t, err)
	formattest.Must(t, node.Client.Operator().RestoreSnapshot(t.Context(), bytes.NewReader(archive)))
	answersHold(t, node, snapshotFixture)
}

func TestLoneServerKeepsItsCatalogWhenAgentDBIsMovedAway(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	formattest.Must(t, node.Client.Catalog().Register(t.Context(), api.CatalogRegistration{Node: "latecomer", Address: "192.0.2.4"}))
	node.Stop()
	formattest.Must(t, os.Remove(filepath.Join(node.Config.DataDir, "agent.db")))
	node.Start()
	node.WaitJoined()
	answersHold(t, node, logFixture)
}

// lead makes a server follow the test, which has it commit one entry.
func lead(t *testing.T, node *agenttest.Node, data []byte) {
	transport, err := raft.NewTCPTransport("127.0.0.1:0", nil, 1, time.Second, io.Discard)
	formattest.Must(t, err)
	defer func() { formattest.Must(t, transport.Close()) }()
	address := netip.AddrPortFrom(node.Config.AdvertiseAddr, node.Config.ServerPort).String()
	agenttest.Eventually(t, "the server takes the entry", func() bool {
		stats := node.Agent.Self().Stats["raft"]
		number := func(key string) uint64 {
			n, err := strconv.ParseUint(stats[key], 10, 64)
			formattest.Must(t, err)
			return n
		}
		entry := &raft.Log{Index: number("last_log_index") + 1, Term: number("term") + 1, Data: data}
		var reply raft.AppendEntriesResponse
		err := transport.AppendEntries("", raft.ServerAddress(address), &raft.AppendEntriesRequest{
			RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("newer"), Addr: []byte(transport.LocalAddr())},
			Term:      entry.Term, PrevLogEntry: entry.Index - 1, PrevLogTerm: number("last_log_term"),
			Entries: []*raft.Log{entry}, LeaderCommitIndex: entry.Index,
		}, &reply)
		return err == nil && node.Agent.Err() != nil
	})
}

func TestFollowerStopsAtAnEntryThatItDoesNotUnderstand(t *testing.T) {
	t.Parallel()
	unknownCommand, node := &pb.Command{}, &pb.Node{Name: "half-understood", Address: "192.0.2.1"}
	unknownCommand.ProtoReflect().SetUnknown([]byte{15<<3 | 2, 0})
	node.ProtoReflect().SetUnknown([]byte{15 << 3, 1})
	for name, test := range map[string]struct {
		format  envelope.Format
		command *pb.Command
	}{
		"a higher version":   {raftstore.Format + 1, &pb.Command{Change: &pb.Command_Marks{Marks: &pb.ExpiryRecords{}}}},
		"an unknown command": {raftstore.Format, unknownCommand},
		"an unknown field":   {raftstore.Format, &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{Node: node}}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Only a server that is in no cluster yet follows whoever calls.
			server := agenttest.Start(t, agenttest.Options{}).Add(true)
			server.Config.RetryJoin = nil
			server.Start()
			data, err := test.format.Seal(nil, test.command)
			formattest.Must(t, err)
			lead(t, server, data)
			running := server.Agent.Err()
			server.Stop()
			for when, err := range map[string]error{"while running": running, "at the next start": server.TryStart()} {
				if !errors.Is(err, envelope.ErrNewer) || !strings.Contains(err.Error(), "entry ") || !strings.HasSuffix(err.Error(), "upgrade this server") {
					t.Errorf("%s: got %v", when, err)
				}
				t.Log(err)
			}
		})
	}
}
