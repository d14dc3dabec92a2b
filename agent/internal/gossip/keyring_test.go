package gossip

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/serf/serf"

	"github.com/muster-registry/muster/agent/config"
)

func TestUnfinishedKeyringGivesWayToItsSpare(t *testing.T) {
	configured, rotated := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
	for _, unfinished := range []string{"", `["AgICAg`} {
		c, dir := config.Default(), t.TempDir()
		c.Gossip.Key = configured
		path := filepath.Join(dir, "serf", "local.keyring")
		wantAtStart := func(want ...[]byte) {
			t.Helper()
			settings := serf.DefaultConfig()
			if err := loadKeyring(c, dir, settings, slog.New(slog.DiscardHandler)); err != nil {
				t.Fatal(err)
			}
			if got := settings.MemberlistConfig.Keyring.GetKeys(); !slices.EqualFunc(got, want, bytes.Equal) {
				t.Fatalf("started with the keys %v, want %v", got, want)
			}
		}
		wantAtStart(configured)

		err := errors.Join(
			saveKeyring(path, [][]byte{rotated, configured}), copyToSpare(path),
			os.WriteFile(path, []byte(unfinished), 0o600), copyToSpare(path),
		)
		if err != nil {
			t.Fatal(err)
		}
		wantAtStart(rotated, configured)

		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		wantAtStart(configured)
	}
}
