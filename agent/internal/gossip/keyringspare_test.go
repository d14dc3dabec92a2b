package gossip

import (
	"bytes"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
)

type packetHook struct {
	memberlist.NodeAwareTransport
	sent func()
}

func (h packetHook) WriteToAddress([]byte, memberlist.Address) (time.Time, error) {
	h.sent()
	return time.Time{}, nil
}

func TestChangedKeysAreInTheSpareBeforeAPacketLeaves(t *testing.T) {
	path := filepath.Join(t.TempDir(), "local.keyring")
	var keys, spared [][]byte
	var readErr error
	ports := guardedTransport{
		packetHook{sent: func() { spared, readErr = readKeyring(path + spareSuffix) }},
		&spareKeyring{path: path, logger: slog.New(slog.DiscardHandler)},
	}
	for n := range byte(3) {
		keys = append(keys, bytes.Repeat([]byte{n}, 32))
		if err := saveKeyring(path, keys); err != nil {
			t.Fatal(err)
		}
		if _, err := ports.WriteToAddress(nil, memberlist.Address{}); err != nil {
			t.Fatal(err)
		}
		if !slices.EqualFunc(spared, keys, bytes.Equal) {
			t.Errorf("the spare had %d keys of %d (%v)", len(spared), len(keys), readErr)
		}
	}
}
