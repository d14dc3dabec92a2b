// Package raftstore opens a server's Raft log and snapshots. It checks them first, because Raft
// panics on what it cannot read, and raft-boltdb keeps no checksums.
package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/muster-registry/muster/internal/boltfile"
	"github.com/muster-registry/muster/internal/seal"
)

// Format is the version of Raft entries and snapshots.
const Format seal.Format = 1

const snapshotsKept = 2

// Store is a raft.LogStore and a raft.StableStore.
type Store struct {
	*raftboltdb.BoltStore
	Snapshots *Snapshots
}

// Open opens the store in dir, or creates it. What is damaged is left untouched.
func Open(dir string, logger hclog.Logger) (*Store, error) {
	store, err := open(dir, logger)
	if errors.Is(err, seal.ErrDamaged) {
		return nil, fmt.Errorf("%w; if the other servers have quorum, move %s away and this one will copy the catalog from them", err, dir)
	}
	return store, err
}

func open(dir string, logger hclog.Logger) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, snapshotsKept, logger)
	if err != nil {
		return nil, fmt.Errorf("open the snapshots in %s: %w", dir, err)
	}
	covered, err := checkSnapshot(dir, snapshots)
	if err != nil {
		return nil, err
	}

	path := filepath.Join(dir, "raft.db")
	var log *raftboltdb.BoltStore
	err = boltfile.Prepare(path, func(*bbolt.Tx) error { return nil }, func(tx *bbolt.Tx) error {
		if name, _ := tx.Cursor().First(); name == nil {
			return nil // raft-boltdb has yet to make its buckets
		}
		return checkLog(path, covered)
	})
	if err == nil {
		log, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: boltfile.Options(), MsgpackUseNewTimeFormat: true})
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &Store{log, &Snapshots{snapshots, filepath.Join(dir, "snapshots")}}, nil
}

// checkSnapshot returns the index of the newest snapshot. Raft would quietly fall back on an older one.
func checkSnapshot(dir string, snapshots *raft.FileSnapshotStore) (uint64, error) {
	list, err := snapshots.List()
	if err != nil || len(list) == 0 {
		return 0, err
	}
	_, content, err := snapshots.Open(list[0].ID)
	if err != nil {
		return 0, fmt.Errorf("open %s: %w: %w", filepath.Join(dir, "snapshots", list[0].ID), seal.ErrDamaged, err)
	}
	return list[0].Index, content.Close()
}

// checkLog reads every entry that Raft will replay or may send to a peer.
func checkLog(path string, covered uint64) (err error) {
	options := boltfile.Options()
	options.ReadOnly = true
	log, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	first, firstErr := log.FirstIndex()
	last, lastErr := log.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil || last == 0 {
		return err
	}
	for index := min(first, covered+1); index <= last; index++ {
		var entry raft.Log
		err := (&Store{BoltStore: log}).GetLog(index, &entry)
		switch {
		case errors.Is(err, raft.ErrLogNotFound) && index <= covered:
			continue // installing a snapshot leaves a gap behind it
		case err != nil && !errors.Is(err, seal.ErrDamaged):
			err = fmt.Errorf("%w: %w", seal.ErrDamaged, err)
		case err == nil && entry.Type == raft.LogCommand:
			err = Format.Check(nil, entry.Data)
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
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
		return fmt.Errorf("%w: a checksum does not match", seal.ErrDamaged)
	}
	entry.Extensions = nil
	return nil
}

func checksum(entry *raft.Log) []byte {
	header := binary.BigEndian.AppendUint64(nil, entry.Index)
	header = append(binary.BigEndian.AppendUint64(header, entry.Term), byte(entry.Type))
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(header), crc32.IEEETable, entry.Data))
}
