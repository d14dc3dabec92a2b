package agent_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/server/raftstore"
)

func TestLevelWaitsForEveryServerAndOutlastsARestore(t *testing.T) {
	t.Parallel()
	const absent = "127.0.0.1:1"
	node := agenttest.Start(t, agenttest.Options{Configure: func(c *config.Config) {
		must(t, os.CopyFS(c.DataDir, os.DirFS("../localstate/testdata/v1")))
		must(t, os.CopyFS(c.DataDir, os.DirFS("../server/raftstore/testdata/v1")))
		peers := fmt.Sprintf(`[{"id": "5f0c3c1e-7d58-4c0b-9a43-0e6d1f2b8a77", "address": %q},
			{"id": "66666666-6666-4666-8666-666666666666", "address": %q, "non_voter": true}]`, netip.AddrPortFrom(c.AdvertiseAddr, c.ServerPort), absent)
		must(t, os.WriteFile(filepath.Join(c.DataDir, "raft", "peers.json"), []byte(peers), 0o600))
		c.Autopilot.CleanupDeadServers = false
	}}).Servers[0]
	operator := node.Client.Operator()
	restore := func(set string) error {
		archive, err := os.ReadFile("../server/raftstore/testdata/" + set + "/backup.snap")
		must(t, err)
		return operator.RestoreSnapshot(t.Context(), bytes.NewReader(archive))
	}
	level := func() catalog.Level {
		archive, err := operator.SaveSnapshot(t.Context(), api.Query{})
		must(t, err)
		state, err := raftstore.ReadArchive(bytes.NewReader(archive))
		must(t, err)
		return state.Level
	}

	err := restore("v2")
	if !errors.Is(err, api.ErrNotRestored) || api.StatusCode(err) != http.StatusServiceUnavailable || !strings.Contains(err.Error(), absent) || level() != 0 {
		t.Fatalf("with a server that has not reported, the level is %d, and a later backup gave %v", level(), err)
	}
	must(t, operator.RemovePeer(t.Context(), absent))
	must(t, restore("v2"))
	must(t, restore("v1"))
	if got := level(); got != catalog.MaxLevel {
		t.Errorf("an old backup left level %d", got)
	}
}
