package raftstore

import (
	"errors"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// The servers' secret lies beside the term and the vote, so it is in no snapshot, and goes when the log does.
var secretKey, secretRequiredKey = []byte("MusterServerSecret"), []byte("MusterServerSecretRequired")

// ServerSecret returns an empty key if none was stored.
func (s *Store) ServerSecret() (key []byte, required bool, err error) {
	key, keyErr := s.Get(secretKey)
	flag, flagErr := s.GetUint64(secretRequiredKey)
	return key, flag != 0, errors.Join(unlessMissing(keyErr), unlessMissing(flagErr))
}

// SetServerSecret stores the key first, so that a crash cannot leave an earlier one required.
func (s *Store) SetServerSecret(key []byte, required bool) error {
	if err := s.Set(secretKey, key); err != nil || !required {
		return err
	}
	return s.SetUint64(secretRequiredKey, 1)
}

func unlessMissing(err error) error {
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return nil
	}
	return err
}
