package raftstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/catalog/pb"
	"github.com/muster-registry/muster/internal/seal"
	"github.com/muster-registry/muster/server/raftstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func registration(n int) *pb.Command {
	return &pb.Command{Change: &pb.Command_Register{Register: &pb.Registration{Node: &pb.Node{Name: fmt.Sprint("marked-node-", n), Address: "192.0.2.1"}}}}
}

func threeNodes(t *testing.T) *catalog.State {
	txn := catalog.New().Begin()
	for n := 1; n <= 3; n++ {
		must(t, txn.Apply(uint64(n), registration(n)))
	}
	state, _ := txn.Commit()
	return state
}

// fill makes a store with a snapshot of three entries, and two entries after it in the given format.
func fill(t *testing.T, format seal.Format) (dir string) {
	dir = t.TempDir()
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	_, transport := raft.NewInmemTransport("")
	sink, err := store.Snapshots.Create(raft.SnapshotVersionMax, 3, 1, raft.Configuration{}, 1, transport)
	must(t, err)
	must(t, errors.Join(raftstore.WriteSnapshot(sink, threeNodes(t)), sink.Close()))
	var entries []*raft.Log
	for n := 4; n <= 5; n++ {
		data, err := format.Seal(nil, registration(n))
		must(t, err)
		entries = append(entries, &raft.Log{Index: uint64(n), Term: 1, Data: data})
	}
	must(t, errors.Join(store.StoreLogs(entries), store.Close()))
	return dir
}

func TestDamageIsNamedAndLeftAlone(t *testing.T) {
	flip := func(content []byte) []byte { return bytes.ReplaceAll(content, []byte("marked"), []byte("masked")) }
	halve := func(content []byte) []byte { return content[:len(content)/8] }
	for name, test := range map[string]struct {
		file   string
		damage func([]byte) []byte
	}{
		"a changed entry":    {"raft.db", flip},
		"a cut-off log":      {"raft.db", halve},
		"an empty log":       {"raft.db", func([]byte) []byte { return nil }},
		"a changed snapshot": {"snapshots/*/state.bin", flip},
		"a cut-off snapshot": {"snapshots/*/state.bin", halve},
	} {
		t.Run(name, func(t *testing.T) {
			dir := fill(t, raftstore.Format)
			paths, err := filepath.Glob(filepath.Join(dir, test.file))
			must(t, err)
			content, err := os.ReadFile(paths[0])
			must(t, err)
			content = test.damage(content)
			must(t, os.WriteFile(paths[0], content, 0o600))

			_, err = raftstore.Open(dir, hclog.NewNullLogger())
			if !errors.Is(err, seal.ErrDamaged) || !strings.Contains(err.Error(), strings.TrimSuffix(paths[0], "/state.bin")) {
				t.Errorf("got %v, want the file named as damaged", err)
			}
			if after, err := os.ReadFile(paths[0]); err != nil || !bytes.Equal(after, content) {
				t.Errorf("the file was changed (%v)", err)
			}
		})
	}
}

func TestNewerEntriesAreRefused(t *testing.T) {
	if _, err := raftstore.Open(fill(t, raftstore.Format+1), hclog.NewNullLogger()); !errors.Is(err, seal.ErrNewer) {
		t.Errorf("got %v, want ErrNewer", err)
	}
}

func TestMissingEntryIsRefused(t *testing.T) {
	dir := fill(t, raftstore.Format)
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	must(t, errors.Join(store.DeleteRange(4, 4), store.Close()))
	if _, err := raftstore.Open(dir, hclog.NewNullLogger()); !errors.Is(err, seal.ErrDamaged) || !strings.Contains(err.Error(), "entry 4") {
		t.Errorf("got %v, want entry 4 named", err)
	}
}

func TestNoChangeToASnapshotGoesUnnoticed(t *testing.T) {
	var whole bytes.Buffer
	must(t, raftstore.WriteSnapshot(&whole, threeNodes(t)))
	if state, err := raftstore.ReadSnapshot(bytes.NewReader(whole.Bytes())); err != nil || state.Node("marked-node-3") == nil {
		t.Fatalf("the whole snapshot gave %v, %v", state, err)
	}
	for i := range whole.Len() {
		flipped := bytes.Clone(whole.Bytes())
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, whole.Bytes()[:i]} {
			if _, err := raftstore.ReadSnapshot(bytes.NewReader(damaged)); !errors.Is(err, seal.ErrDamaged) {
				t.Errorf("damage at byte %d gave %v", i, err)
			}
		}
	}
}
