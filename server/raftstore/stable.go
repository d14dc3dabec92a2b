package raftstore

import (
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster-registry/muster/internal/envelope"
)

var (
	// These are raft-boltdb's buckets: one for the entries, and one for the term and the vote.
	logBucket, stableBucket = []byte("logs"), []byte("conf")
	// The seal of the value under formatKey gives the version of the whole file.
	formatKey = []byte("MusterFormat")
)

func initialise(tx *bbolt.Tx) error {
	_, logErr := tx.CreateBucket(logBucket)
	stable, stableErr := tx.CreateBucket(stableBucket)
	mark, err := Format.Seal(formatKey, &emptypb.Empty{})
	if err := errors.Join(logErr, stableErr, err); err != nil {
		return err
	}
	return stable.Put(formatKey, mark)
}

// checkStable guards the term and the vote. A server that misremembers either can elect a second leader.
func checkStable(tx *bbolt.Tx) error {
	stable := tx.Bucket(stableBucket)
	if stable == nil || stable.Get(formatKey) == nil {
		return fmt.Errorf("%w, or not a Raft log of Muster's", envelope.ErrDamaged)
	}
	return stable.ForEach(func(key, value []byte) error {
		if err := Format.Check(key, value); err != nil {
			return fmt.Errorf("the value of %.32q: %w", key, err)
		}
		return nil
	})
}

// Set seals a value.
func (s *Store) Set(key, value []byte) error {
	return s.set(key, wrapperspb.Bytes(value))
}

// Get is the inverse of Set.
func (s *Store) Get(key []byte) ([]byte, error) {
	var value wrapperspb.BytesValue
	err := s.get(key, &value)
	return value.Value, err
}

// SetUint64 seals a number.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.set(key, wrapperspb.UInt64(value))
}

// GetUint64 is the inverse of SetUint64.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	var value wrapperspb.UInt64Value
	err := s.get(key, &value)
	return value.Value, err
}

func (s *Store) set(key []byte, value proto.Message) error {
	sealed, err := Format.Seal(key, value)
	if err != nil {
		return err
	}
	return s.BoltStore.Set(key, sealed)
}

func (s *Store) get(key []byte, value proto.Message) error {
	sealed, err := s.BoltStore.Get(key)
	if err != nil {
		return err // as it is: Raft knows a missing key by the error's text
	}
	return Format.Open(key, sealed, value)
}
