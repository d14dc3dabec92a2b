// Package raftstore opens a server's Raft log and snapshots. It checks them first, because Raft
// panics on what it cannot read, and raft-boltdb keeps no checksums. See docs/formats.md.
package raftstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/muster-registry/muster/internal/boltfile"
	"github.com/muster-registry/muster/internal/envelope"
)

// Format is the version of Raft's log, its entries and snapshots.
const Format envelope.Format = 1

// Store is a raft.LogStore and a raft.StableStore.
type Store struct {
	*raftboltdb.BoltStore
	Snapshots *Snapshots

	trimmedAt uint64 // the snapshot that TrimLog last dealt with
}

// Open opens the store in dir, or creates it. What is damaged or too new is left untouched.
func Open(dir string, logger hclog.Logger) (*Store, error) {
	store, err := open(dir, logger)
	switch {
	case errors.Is(err, errSpareSnapshot):
		return nil, err
	case errors.Is(err, envelope.ErrDamaged):
		return nil, fmt.Errorf("%w; move %s away and start again: this server then copies the catalog from the others, or if it is the only one, needs a `muster snapshot restore`", err, dir)
	case errors.Is(err, envelope.ErrNewer):
		return nil, fmt.Errorf("%w; upgrade this server", err)
	}
	return store, err
}

func open(dir string, logger hclog.Logger) (*Store, error) {
	snapshots, err := openSnapshots(dir, logger)
	if err != nil {
		return nil, err
	}
	covered, err := snapshots.check()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "raft.db")
	if _, err := os.Stat(path); covered > 0 && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("open %s: %w: it is missing, though there is a snapshot", path, envelope.ErrDamaged)
	}
	var log *raftboltdb.BoltStore
	err = boltfile.Prepare(path, initialise, func(tx *bbolt.Tx) error {
		if err := checkStable(tx); err != nil {
			return err
		}
		return checkLog(tx, covered)
	})
	if err == nil {
		log, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: boltfile.Options(), MsgpackUseNewTimeFormat: true})
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	// Only now is it sure that no other process is writing a snapshot.
	if err := snapshots.removeLeftovers(); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	store := &Store{BoltStore: log, Snapshots: snapshots}
	if err := store.undoUnfinishedBootstrap(); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), log.Close())
	}
	return store, nil
}

// undoUnfinishedBootstrap lets a server form its cluster after all. Raft saves term 1 and then the first entry,
// and refuses to begin again if it finds only the term. No election is held in term 1, so no vote is forgotten.
func (s *Store) undoUnfinishedBootstrap() error {
	last, err := s.LastIndex()
	if err != nil || last > 0 {
		return err
	}
	term, err := s.GetUint64([]byte(termKey))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return nil
	} else if err != nil || term != 1 {
		return err
	}
	return s.SetUint64([]byte(termKey), 0)
}
