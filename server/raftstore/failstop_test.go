package raftstore_test

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/server/raftstore"
)

// brieflyFull fails one write of a number.
type brieflyFull struct {
	*raft.InmemStore
	full atomic.Bool
}

func (d *brieflyFull) SetUint64(key []byte, value uint64) error {
	if d.full.Swap(false) {
		return syscall.ENOSPC
	}
	return d.InmemStore.SetUint64(key, value)
}

func TestUnsavedTermHaltsWithoutPanicOrVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, fatal := &brieflyFull{InmemStore: raft.NewInmemStore()}, make(chan error, 2)
		failStop := &raftstore.FailStopStore{Disk: disk, OnFatal: func(cause error) { fatal <- cause }}
		config := raft.DefaultConfig()
		config.LocalID, config.Logger = "alone", hclog.NewNullLogger()
		address, transport := raft.NewInmemTransport("alone")
		r, err := raft.NewRaft(config, &raft.MockFSM{}, failStop, failStop, raft.NewInmemSnapshotStore(), transport)
		if err == nil {
			err = r.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "alone", Address: address}}}).Error()
		}
		if err != nil {
			t.Fatal(err)
		}

		disk.full.Store(true)
		time.Sleep(time.Minute) // many elections
		if r.State() == raft.Leader || failStop.StoreLog(&raft.Log{Index: 2, Term: 2}) == nil {
			t.Errorf("with an unsaved term it is %v, or stores entries", r.State())
		}
		if len(fatal) != 1 || !errors.Is(<-fatal, syscall.ENOSPC) {
			t.Error("the disk's error was not reported exactly once")
		}
		if err := r.Shutdown().Error(); err != nil {
			t.Error(err)
		}
	})
}
