package gossip

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"github.com/muster-registry/muster/internal/wake"
)

// spareEvery is how soon a copy that failed is tried again.
const spareEvery = 500 * time.Millisecond

// spareKeyring keeps the spare copy of a keyring file up to date.
type spareKeyring struct {
	path   string
	logger *slog.Logger

	mu      sync.Mutex
	seen    []byte // the file's content at the last try
	failing bool
}

// guard has a changed keyring copied before the next packet leaves. Serf confirms a change
// with a packet, so keys that were confirmed are in the spare before another change can empty the file.
func (s *spareKeyring) guard(ports memberlist.NodeAwareTransport, settings *serf.Config) memberlist.NodeAwareTransport {
	if settings.KeyringFile == "" || settings.MemberlistConfig.Keyring == nil {
		return ports
	}
	return guardedTransport{ports, s}
}

type guardedTransport struct {
	memberlist.NodeAwareTransport
	spare *spareKeyring
}

func (t guardedTransport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	t.spare.update(false)
	return t.NodeAwareTransport.WriteToAddress(packet, to)
}

// keep tries failed copies again until ctx ends, and once more then.
func (s *spareKeyring) keep(ctx context.Context) {
	for wake.Wait(ctx, nil, spareEvery) {
		s.update(true)
	}
	s.update(true)
}

// update copies a keyring that has changed and, with retry, one that could not be copied.
func (s *spareKeyring) update(retry bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	content, err := os.ReadFile(s.path)
	if err == nil {
		if bytes.Equal(content, s.seen) && (!retry || !s.failing) {
			return
		}
		s.seen = content
		err = copyToSpare(s.path)
	}
	if err != nil && !s.failing {
		s.logger.Warn("cannot bring the spare copy of the gossip keyring up to date", "keyring", s.path, "error", err)
	}
	s.failing = err != nil
}

// copyToSpare also flushes the keyring itself, which a power cut could otherwise take back.
func copyToSpare(path string) error {
	keys, err := readKeyring(path)
	if errors.Is(err, errNotKeys) {
		return nil // Serf is writing it, or has said why it could not
	} else if err != nil {
		return err
	}
	if spare, err := readKeyring(path + spareSuffix); err == nil && slices.EqualFunc(keys, spare, bytes.Equal) {
		return nil
	}
	if err := flush(path); err != nil {
		return err
	}
	return saveKeyring(path+spareSuffix, keys)
}

func flush(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
