package securitytest

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/api"
)

func TestDataFilesArePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	t.Parallel()
	server := agenttest.Start(t, agenttest.Options{ACL: true, Configure: func(c *config.Config) {
		c.DataDir = filepath.Join(c.DataDir, "made-by-the-agent")
		c.Gossip.Key, c.Raft.SnapshotThreshold, c.Raft.SnapshotInterval = gossipKey(1), 1, 50*time.Millisecond
	}}).Servers[0]
	must(t, server.Client.Operator().InstallKey(t.Context(), keyText(2)))
	agenttest.Eventually(t, "there is a snapshot", func() bool {
		index := server.Agent.Self().Stats["raft"]["last_snapshot_index"]
		return index != "" && index != "0"
	})
	server.Stop()
	var found reply
	must(t, filepath.Walk(server.Config.DataDir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		found.body += strings.TrimPrefix(path, server.Config.DataDir) + " "
		return err
	}))
	found.says(t, "raft.db", "snapshots", "local.keyring")
}

func TestNoSecretIsShown(t *testing.T) {
	t.Parallel()
	const recovery, inFile, inHeader = "recovery-secret", "file-secret", "header-secret"
	server, node := startPair(t, agenttest.Options{Configure: func(c *config.Config) {
		c.Log.Level, c.Gossip.Key, c.ACL.Tokens.AgentRecovery = config.LevelTrace, gossipKey(1), recovery
		c.Services = []config.Service{{Registration: api.ServiceRegistration{Name: "filed"}, Token: inFile}}
	}})
	weak := grant(t, node, seeNodes).SecretID
	waitRefused(t, node, "filed", "ACL not found")
	probe := fmt.Sprintf(`{"Name":"probe","HTTP":"%s/v1/agent/version","Interval":"1h","Header":{"Authorization":[%q]}}`, server.URL, inHeader)
	expect(t, 200, node, management, "PUT /v1/agent/check/register", probe)

	var shown []string
	for _, request := range []struct{ token, line, body string }{
		{management, "GET /v1/agent/self", ""},
		{management, "GET /v1/agent/sync", ""},
		{management, "GET /v1/agent/services", ""},
		{management, "GET /v1/agent/checks", ""},
		{management, "GET /v1/health/state/any", ""},
		{management, "GET /v1/acl/token/" + weak, ""},
		{management, "PUT /v1/acl/token/" + weak, "{}"},
		{management, "PUT /v1/acl/token/" + weak + "/clone", ""},
		{management, "DELETE /v1/acl/token/" + weak, ""},
		{management, "PUT /v1/acl/token", `{"SecretID":"` + weak + `"}`},
		{management, "PUT /v1/agent/token/default", `{"Token":"` + weak + `"}`},
		{management, "PUT /v1/agent/token/default", `{"Token":` + weak + `}`},
		{management, "PUT /v1/agent/token/" + weak, ""},
		{management, "POST /v1/operator/keyring", `{"Key":"` + keyText(2) + `"}`},
		{management, "PUT /v1/operator/keyring", `{"Key":"` + keyText(3) + `"}`},
		{management, "DELETE /v1/operator/keyring", `{"Key":"` + keyText(1) + `"}`},
		{grant(t, node, `acl = "read"`).SecretID, "GET /v1/acl/tokens", ""},
		{"", "GET /v1/health/service/web?token=" + wrongToken, ""},
		{"", "PUT /v1/agent/service/register?token=" + weak, `{"Name":"web"}`},
		{recovery, "PUT /v1/catalog/register", `{"Node":"x","Address":"x"}`},
	} {
		got := send(t.Context(), node, request.token, request.line, request.body)
		if got.status == 0 {
			t.Fatal(got.body)
		}
		shown = append(shown, got.body)
	}
	for _, text := range append(shown, server.Log(), node.Log()) {
		for line := range strings.Lines(text) {
			for _, secret := range []string{management, wrongToken, weak, recovery, inFile, inHeader, keyText(1), keyText(2), keyText(3)} {
				if strings.Contains(line, secret) {
					t.Errorf("%q is in %.400s", secret, line)
				}
			}
		}
	}
}
