package raftstore_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/muster-registry/muster/catalog"
	"github.com/muster-registry/muster/internal/formattest"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/server/raftstore"
)

// A fixture's log has three entries of Raft's own, and then the commands. Its snapshot covers all but the last.
const (
	firstCommand = 4
	fixtureTerm  = 2
	fixtureVote  = "127.0.0.1:0"
)

// The server's ID is that in localstate's fixture, so that the two make a data directory.
var fixtureMembers = raft.Configuration{Servers: []raft.Server{{ID: "5f0c3c1e-7d58-4c0b-9a43-0e6d1f2b8a77", Address: fixtureVote}}}

// contents is all that Raft can read from a store.
type contents struct {
	Term, VoteTerm uint64
	Vote           string
	Entries        []entry
	Meta           raft.SnapshotMeta
	Records        []*pb.SnapshotRecord
}

type entry struct {
	Index, Term uint64
	Type        raft.LogType
	Members     raft.Configuration
	Command     *pb.Command
}

func records(state *catalog.State) (all []*pb.SnapshotRecord, err error) {
	err = state.Snapshot(func(encoded []byte) error {
		all = append(all, &pb.SnapshotRecord{})
		return proto.Unmarshal(encoded, all[len(all)-1])
	})
	return all, err
}

// read opens a store, and ends the test if it cannot then be read: Raft would panic.
func read(t *testing.T, dir string) (c contents, err error) {
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	if err != nil {
		return c, err
	}
	var errs [5]error
	var vote []byte
	var first, last uint64
	c.Term, errs[0] = store.GetUint64([]byte("CurrentTerm"))
	c.VoteTerm, errs[1] = store.GetUint64([]byte("LastVoteTerm"))
	vote, errs[2] = store.Get([]byte("LastVoteCand"))
	first, errs[3] = store.FirstIndex()
	last, errs[4] = store.LastIndex()
	must(t, errors.Join(errs[:]...))
	c.Vote = string(vote)
	for index := first; index <= last; index++ {
		var log raft.Log
		must(t, store.GetLog(index, &log))
		e := entry{Index: log.Index, Term: log.Term, Type: log.Type}
		switch log.Type {
		case raft.LogConfiguration:
			e.Members = raft.DecodeConfiguration(log.Data)
		case raft.LogCommand:
			e.Command = &pb.Command{}
			must(t, raftstore.Format.Open(nil, log.Data, e.Command))
		}
		c.Entries = append(c.Entries, e)
	}

	list, err := store.Snapshots.List()
	must(t, err)
	meta, content, err := store.Snapshots.Open(list[0].ID)
	must(t, err)
	c.Meta = raft.SnapshotMeta{Version: meta.Version, Index: meta.Index, Term: meta.Term, Configuration: meta.Configuration, ConfigurationIndex: meta.ConfigurationIndex}
	state, err := raftstore.ReadSnapshot(content)
	must(t, errors.Join(err, content.Close(), store.Close()))
	c.Records, err = records(state)
	return c, err
}

// expected gives what a store holds after some commands, and the catalog in its snapshot.
func expected(t *testing.T, commands []*pb.Command) (contents, *catalog.State) {
	c := contents{Term: fixtureTerm, VoteTerm: fixtureTerm, Vote: fixtureVote, Entries: []entry{
		{Index: 1, Term: 1, Type: raft.LogConfiguration, Members: fixtureMembers},
		{Index: 2, Term: fixtureTerm, Type: raft.LogNoop},
		{Index: 3, Term: fixtureTerm, Type: raft.LogBarrier},
	}}
	txn := catalog.New().Begin()
	for n, command := range commands {
		index := uint64(firstCommand + n)
		c.Entries = append(c.Entries, entry{Index: index, Term: fixtureTerm, Command: command})
		if n < len(commands)-1 {
			must(t, txn.Apply(index, proto.CloneOf(command)))
		}
	}
	state, _ := txn.Commit()
	c.Meta = raft.SnapshotMeta{Version: 1, Index: state.Index, Term: fixtureTerm, Configuration: fixtureMembers, ConfigurationIndex: 1}
	var err error
	c.Records, err = records(state)
	must(t, err)
	return c, state
}

// write makes a store, one commit to an entry, as Raft would.
func write(t *testing.T, dir string, commands []*pb.Command) {
	c, state := expected(t, commands)
	store, err := raftstore.Open(dir, hclog.NewNullLogger())
	must(t, err)
	must(t, errors.Join(
		store.SetUint64([]byte("CurrentTerm"), c.Term), store.SetUint64([]byte("LastVoteTerm"), c.VoteTerm), store.Set([]byte("LastVoteCand"), []byte(c.Vote)),
	))
	for _, e := range c.Entries {
		log := &raft.Log{Index: e.Index, Term: e.Term, Type: e.Type, AppendedAt: time.Unix(1700000000, 0).UTC()}
		switch e.Type {
		case raft.LogConfiguration:
			log.Data = raft.EncodeConfiguration(e.Members)
		case raft.LogCommand:
			log.Data, err = raftstore.Format.Seal(nil, e.Command)
		}
		must(t, errors.Join(err, store.StoreLog(log)))
	}
	snapshot(t, store, state.Index, func(to io.Writer) error { return raftstore.WriteSnapshot(to, state) })
	must(t, store.Close())
}

func snapshot(t *testing.T, store *raftstore.Store, index uint64, content func(io.Writer) error) {
	_, transport := raft.NewInmemTransport("")
	sink, err := store.Snapshots.Create(raft.SnapshotVersionMax, index, fixtureTerm, fixtureMembers, 1, transport)
	must(t, err)
	must(t, errors.Join(content(sink), sink.Close()))
}

func writeFixtures(t *testing.T, set string, commands []*pb.Command) {
	want, state := expected(t, commands)
	if path := filepath.Join(set, "raft"); formattest.Wanted(path) {
		write(t, path, commands)
	}
	if path := filepath.Join(set, "backup.snap"); formattest.Wanted(path) {
		var archive bytes.Buffer
		must(t, raftstore.WriteArchive(&archive, state))
		must(t, os.WriteFile(path, archive.Bytes(), 0o600))
	}
	if path := filepath.Join(set, "catalog.txtpb"); formattest.Wanted(path) {
		var paragraphs []string
		for _, record := range want.Records {
			paragraphs = append(paragraphs, prototext.Format(record))
		}
		must(t, os.WriteFile(path, []byte(strings.Join(paragraphs, "\n")), 0o600))
	}
}

func TestFixturesOpenWhole(t *testing.T) {
	var held []proto.Message
	for _, set := range formattest.Sets(t) {
		same := func(what string, want, got any) {
			if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
				t.Errorf("%s: %s:\n%s", set, what, diff)
			}
		}
		commands := formattest.Messages[pb.Command](t, filepath.Join(set, "commands.txtpb"))
		writeFixtures(t, set, commands)
		recorded := formattest.Messages[pb.SnapshotRecord](t, filepath.Join(set, "catalog.txtpb"))

		want, _ := expected(t, commands)
		same("the commands no longer give the catalog that they gave", recorded, want.Records)
		got, err := read(t, formattest.Copy(t, filepath.Join(set, "raft")))
		must(t, err)
		same("the store", want, got)
		restored, err := readArchive(filepath.Join(set, "backup.snap"))
		must(t, err)
		same("the backup", recorded, restored)

		for _, command := range commands {
			held = append(held, command)
		}
		for _, record := range recorded {
			held = append(held, record)
		}
	}
	if unused := formattest.Unused(held); len(unused) > 0 {
		t.Errorf("no fixture holds %v; add a set, as docs/contributing/extending.md says", unused)
	}
}

func readArchive(path string) ([]*pb.SnapshotRecord, error) {
	archive, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	state, err := raftstore.ReadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	return records(state)
}
