package gossip

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/durable"
)

// Serf empties its keyring file before it writes to it, flushes nothing, and tells nobody. So that a full
// disk or a crash cannot lose the keys, a spare copy follows them, and is only ever replaced whole.
const spareSuffix = ".spare"

var errNotKeys = errors.New("it is not a list of keys; remove it to start again from the encrypt key")

// loadKeyring prefers the keys that Serf saved to the configured one, which a rotation leaves behind.
func loadKeyring(c *config.Config, dataDir string, settings *serf.Config, logger *slog.Logger) error {
	var keys [][]byte // the first encrypts; JSON holds them in base64, as Serf writes them
	path := filepath.Join(dataDir, "serf", "local.keyring")
	if !c.Gossip.DisableKeyringFile {
		settings.KeyringFile = path
		var err error
		keys, err = readKeyringOrSpare(path, logger)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("read %s: %w", path, err)
		}
	}

	switch key := c.Gossip.Key; {
	case keys == nil && key == nil:
		return nil
	case keys == nil:
		keys = [][]byte{key}
		if settings.KeyringFile != "" {
			if err := errors.Join(saveKeyring(path+spareSuffix, keys), saveKeyring(path, keys)); err != nil {
				return fmt.Errorf("save the gossip key: %w", err)
			}
		}
	case key != nil && !slices.ContainsFunc(keys, func(saved []byte) bool { return bytes.Equal(saved, key) }):
		logger.Warn("the encrypt key is not in the saved keyring, and is not used", "keyring", path)
	}
	keyring, err := memberlist.NewKeyring(keys, keys[0])
	if err != nil {
		return fmt.Errorf("read %s: %w; remove it to start again from the encrypt key", path, err)
	}
	settings.MemberlistConfig.Keyring = keyring
	return nil
}

func readKeyringOrSpare(path string, logger *slog.Logger) ([][]byte, error) {
	keys, err := readKeyring(path)
	if !errors.Is(err, errNotKeys) {
		return keys, err
	}
	keys, spareErr := readKeyring(path + spareSuffix)
	if spareErr != nil {
		return nil, fmt.Errorf("%w; its spare copy is of no use either: %s", err, spareErr.Error())
	}
	// If the disk is still full, the spare serves again at the next start.
	logger.Warn("the gossip keyring was left unfinished; using its spare copy", "keyring", path, "error_putting_it_back", saveKeyring(path, keys))
	return keys, nil
}

func readKeyring(path string) (keys [][]byte, err error) {
	saved, err := os.ReadFile(path)
	if err == nil && (json.Unmarshal(saved, &keys) != nil || len(keys) == 0) {
		return nil, errNotKeys
	}
	return keys, err
}

// saveKeyring replaces a file whole, or not at all.
func saveKeyring(path string, keys [][]byte) error {
	text, err := json.Marshal(keys)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(text)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

// Keys manages the gossip keys of every member. It is nil while gossip is not encrypted.
func (p *Pool) Keys() *serf.KeyManager {
	if !p.serf.EncryptionEnabled() {
		return nil
	}
	return p.serf.KeyManager()
}
