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
)

// loadKeyring prefers the keys that Serf saved to the configured one, which a rotation leaves behind.
func loadKeyring(c *config.Config, dataDir string, settings *serf.Config, logger *slog.Logger) error {
	var keys [][]byte // the first encrypts; JSON holds them in base64, as Serf writes them
	path := filepath.Join(dataDir, "serf", "local.keyring")
	if !c.Gossip.DisableKeyringFile {
		settings.KeyringFile = path
		saved, err := os.ReadFile(path)
		if err == nil && (json.Unmarshal(saved, &keys) != nil || len(keys) == 0) {
			err = errors.New("it is not a list of keys; remove it to start again from the encrypt key")
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("read %s: %w", path, err)
		}
	}

	switch key := c.Gossip.Key; {
	case keys == nil && key == nil:
		return nil
	case keys == nil:
		if keys = [][]byte{key}; settings.KeyringFile != "" {
			if err := saveKeyring(path, keys); err != nil {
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

func saveKeyring(path string, keys [][]byte) error {
	text, err := json.Marshal(keys)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// Keys manages the gossip keys of every member. It is nil while gossip is not encrypted.
func (p *Pool) Keys() *serf.KeyManager {
	if !p.serf.EncryptionEnabled() {
		return nil
	}
	return p.serf.KeyManager()
}
