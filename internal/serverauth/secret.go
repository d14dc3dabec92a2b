// Package serverauth holds the secret that a cluster's servers share, and by which they tell each other from strangers.
package serverauth

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/muster-registry/muster/internal/wake"
)

// Key is the secret's value.
type Key [32]byte

// ErrOtherCluster refuses a key in place of one that is required already.
var ErrOtherCluster = errors.New("it holds another cluster's secret; to join this one, its raft directory must be moved away")

// Disk keeps a Secret across restarts. A key is empty if none was stored.
type Disk interface {
	ServerSecret() (key []byte, required bool, err error)
	SetServerSecret(key []byte, required bool) error
}

// Secret is one server's copy. It starts with no key, may be given one several times, and ends with one that is required.
type Secret struct {
	address string
	held    atomic.Pointer[held]
	changed wake.All

	mu   sync.Mutex // held while changing
	disk Disk
	term uint64 // of the leader whose key it holds
}

type held struct {
	key      *Key
	required bool
}

// Proof is what the other end of a connection has shown that it holds. The zero value is nothing.
type Proof struct{ key *Key }

// New returns the Secret of the server at an advertised address. It accepts nobody until Load.
func New(address string) *Secret {
	s := &Secret{address: address}
	s.held.Store(&held{required: true})
	return s
}

// Load reads the Secret from the disk that it is kept on from now on.
func (s *Secret) Load(disk Disk) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, required, err := disk.ServerSecret()
	if err != nil {
		return fmt.Errorf("read the servers' secret: %w", err)
	}
	loaded := &held{}
	if len(stored) > 0 {
		key, err := ParseKey(stored)
		if err != nil {
			return err
		}
		loaded = &held{&key, required}
	}
	s.disk = disk
	s.held.Store(loaded)
	return nil
}

// ParseKey checks the length of a key.
func ParseKey(data []byte) (key Key, err error) {
	if len(data) != len(key) {
		return key, fmt.Errorf("the servers' secret has %d bytes, not %d", len(data), len(key))
	}
	return Key(data), nil
}

// NewKey makes a random key.
func NewKey() (key Key) {
	rand.Read(key[:])
	return key
}

// Key returns the key, if there is one.
func (s *Secret) Key() (key Key, ok bool) {
	if held := s.held.Load().key; held != nil {
		return *held, true
	}
	return key, false
}

// Required reports whether only those who prove the key count as servers.
func (s *Secret) Required() bool { return s.held.Load().required }

// Changed is closed when next the key changes or becomes required.
func (s *Secret) Changed() <-chan struct{} { return s.changed.Next() }

// Proves reports whether a proof is of the key that is held now.
func (s *Secret) Proves(proof Proof) bool {
	key := s.held.Load().key
	return key != nil && proof.key != nil && *key == *proof.key
}

// Accepts reports whether whoever gave a proof may act as a server.
func (s *Secret) Accepts(proof Proof) bool { return !s.Required() || s.Proves(proof) }

// Offer stores the key that the leader of a term has made. It refuses an earlier leader's,
// which could replace the one that a later leader is about to require.
func (s *Secret) Offer(key Key, term uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if term < s.term {
		return fmt.Errorf("it has the secret of the leader of term %d, which is later than %d", s.term, term)
	}
	if err := s.storeLocked(key, s.Required()); err != nil {
		return err
	}
	s.term = term
	return nil
}

// Require stores the key that the cluster has settled on.
func (s *Secret) Require(key Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.storeLocked(key, true)
}

func (s *Secret) storeLocked(key Key, required bool) error {
	old := s.held.Load()
	sameKey := old.key != nil && *old.key == key
	switch {
	case sameKey && old.required == required:
		return nil
	case old.required:
		return ErrOtherCluster
	}
	if err := s.disk.SetServerSecret(key[:], required); err != nil {
		return fmt.Errorf("store the servers' secret: %w", err)
	}
	s.held.Store(&held{&key, required})
	s.changed.Wake()
	return nil
}
