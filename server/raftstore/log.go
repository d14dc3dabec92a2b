package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/muster-registry/muster/internal/boltfile"
	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/pb"
)

// checkLog reads every entry. Those after the snapshot at covered must follow it with no gap.
func checkLog(tx *bbolt.Tx, covered uint64) (err error) {
	entries := tx.Bucket(logBucket)
	if entries == nil {
		return fmt.Errorf("%w: its entries are gone", envelope.ErrDamaged)
	}
	options := boltfile.Options()
	options.ReadOnly = true
	log, err := raftboltdb.New(raftboltdb.Options{Path: tx.DB().Path(), BoltOptions: options})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	store, next := &Store{BoltStore: log}, covered+1
	return entries.ForEach(func(key, _ []byte) error {
		var index uint64
		if _, err := binary.Decode(key, binary.BigEndian, &index); err != nil {
			return fmt.Errorf("%w: an entry has no index", envelope.ErrDamaged)
		}
		if index > next {
			return fmt.Errorf("%w: entry %d is neither in it nor in a snapshot", envelope.ErrDamaged, next)
		}
		next = max(next, index+1)
		if err := store.checkEntry(index, index > covered); err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		return nil
	})
}

func (s *Store) checkEntry(index uint64, toApply bool) error {
	var entry raft.Log
	switch err := s.GetLog(index, &entry); {
	case errors.Is(err, envelope.ErrDamaged):
		return err
	case err != nil:
		return fmt.Errorf("%w: %q", envelope.ErrDamaged, err.Error()) // the decoder's message may quote the bytes
	case entry.Type > raft.LogConfiguration:
		return fmt.Errorf("%w (it is of type %d)", envelope.ErrNewer, entry.Type)
	case entry.Type == raft.LogCommand && toApply:
		return Format.Open(nil, entry.Data, &pb.Command{})
	}
	return nil
}

// StoreLog is like StoreLogs.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs keeps a checksum in each entry's Extensions, which Muster has no other use for.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	summed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		with := *entry
		with.Extensions = checksum(entry)
		summed[i] = &with
	}
	return s.BoltStore.StoreLogs(summed)
}

// GetLog verifies an entry's checksum.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	if err := s.BoltStore.GetLog(index, entry); err != nil {
		return err
	}
	if entry.Index != index || !slices.Equal(entry.Extensions, checksum(entry)) {
		return fmt.Errorf("%w: a checksum does not match", envelope.ErrDamaged)
	}
	entry.Extensions = nil
	return nil
}

// checksum leaves out AppendedAt, which decides nothing.
func checksum(entry *raft.Log) []byte {
	header := binary.BigEndian.AppendUint64(nil, entry.Index)
	header = append(binary.BigEndian.AppendUint64(header, entry.Term), byte(entry.Type))
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(header), crc32.IEEETable, entry.Data))
}

// DeleteRange removes old entries a few at a time, since new ones wait for each transaction.
// The newest go all at once: a crash must not leave a gap.
func (s *Store) DeleteRange(from, to uint64) error {
	const atOnce = 256
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	err := errors.Join(firstErr, lastErr)
	for ; err == nil && from <= first && first+atOnce <= to && to < last; first, err = s.FirstIndex() {
		if err := s.BoltStore.DeleteRange(first, first+atOnce-1); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return s.BoltStore.DeleteRange(from, to)
}

// TrimLog keeps at most maxBytes of the entries that the newest snapshot covers. Raft keeps a number of them
// whatever their size, which could be gigabytes. Call it every few seconds, from one goroutine.
func (s *Store) TrimLog(maxBytes int) error {
	names, err := s.Snapshots.names()
	if err != nil || len(names) == 0 || names[0].index == s.trimmedAt {
		return err
	}
	if err := s.trimBehind(names[0].index, maxBytes); err != nil {
		return err
	}
	s.trimmedAt = names[0].index
	return nil
}

func (s *Store) trimBehind(covered uint64, maxBytes int) error {
	for index := covered; index > 0; index-- {
		var entry raft.Log
		if err := s.GetLog(index, &entry); errors.Is(err, raft.ErrLogNotFound) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read entry %d: %w", index, err)
		}
		maxBytes -= len(entry.Data)
		if maxBytes < 0 {
			return s.DeleteRange(0, index)
		}
	}
	return nil
}
