package raftstore

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/muster-registry/muster/internal/envelope"
)

const (
	snapshotsKept = 2
	// Raft writes the first two files, and has a checksum for the first alone. The third is one for the second.
	stateFile, metaFile, metaSumFile = "state.bin", "meta.json", "meta.sum"
	draftSuffix                      = ".tmp"
)

var errSpareSnapshot = errors.New("a later snapshot is sound, so only move this one's directory away")

// Snapshots is Raft's file store, made private and strict. Raft alone leaves the mode of files that hold tokens
// to the umask, believes whatever meta.json says, and falls back on an older snapshot if it cannot read the newest.
type Snapshots struct {
	files  *raft.FileSnapshotStore
	dir    string
	logger hclog.Logger
}

func openSnapshots(raftDir string, logger hclog.Logger) (*Snapshots, error) {
	dir := filepath.Join(raftDir, "snapshots")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Raft deletes none. It would report a snapshot as failed for an old one that it cannot delete.
	files, err := raft.NewFileSnapshotStoreWithLogger(raftDir, math.MaxInt, logger)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	return &Snapshots{files, dir, logger}, nil
}

// Create narrows the modes of a new snapshot's files while they are still empty.
func (s *Snapshots) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, transport raft.Transport) (raft.SnapshotSink, error) {
	created, err := s.files.Create(version, index, term, members, membersIndex, transport)
	if err != nil {
		drafts, globErr := fs.Glob(os.DirFS(s.dir), fmt.Sprintf("%d-%d-*%s", term, index, draftSuffix))
		for _, name := range drafts {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, name)))
		}
		return nil, errors.Join(err, globErr)
	}
	sink := &sink{SnapshotSink: created, snapshots: s}
	draft := sink.path() + draftSuffix
	meta := &raft.SnapshotMeta{Version: version, ID: sink.ID(), Index: index, Term: term, Configuration: members, ConfigurationIndex: membersIndex}
	err = errors.Join(
		os.Chmod(draft, 0o700), os.Chmod(filepath.Join(draft, stateFile), 0o600), os.Chmod(filepath.Join(draft, metaFile), 0o600),
		writeMetaSum(filepath.Join(draft, metaSumFile), meta),
	)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a snapshot: %w", err), sink.Cancel())
	}
	return sink, nil
}

// describe is the text that a meta.sum is the checksum of. It is part of the format.
func describe(meta *raft.SnapshotMeta) []byte {
	text := fmt.Appendf(nil, "%d %q %d %d %d", meta.Version, meta.ID, meta.Index, meta.Term, meta.ConfigurationIndex)
	for _, server := range meta.Configuration.Servers {
		text = fmt.Appendf(text, " %d %q %q", server.Suffrage, server.ID, server.Address)
	}
	return text
}

func writeMetaSum(path string, meta *raft.SnapshotMeta) error {
	sum, err := Format.Seal(describe(meta), &emptypb.Empty{})
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(sum)
	return errors.Join(err, file.Sync(), file.Close())
}

// List gives the newest snapshot alone.
func (s *Snapshots) List() ([]*raft.SnapshotMeta, error) {
	names, err := s.names()
	if err != nil || len(names) == 0 {
		return nil, err
	}
	meta, err := s.readMeta(names[0].id)
	if err != nil {
		return nil, err
	}
	return []*raft.SnapshotMeta{meta}, nil
}

// Open verifies a snapshot before it returns the content.
func (s *Snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, err := s.readMeta(id)
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(s.dir, id, stateFile)
	info, err := os.Stat(path)
	if err == nil && info.Size() != meta.Size {
		err = fmt.Errorf("it has %d bytes, and %s says %d", info.Size(), metaFile, meta.Size)
	}
	if err != nil {
		return nil, nil, unreadable(path, err)
	}
	_, content, err := s.files.Open(id)
	if err != nil {
		return nil, nil, unreadable(path, err)
	}
	return meta, content, nil
}

func (s *Snapshots) readMeta(id string) (*raft.SnapshotMeta, error) {
	path, meta := filepath.Join(s.dir, id, metaFile), &raft.SnapshotMeta{}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, meta)
	}
	if err == nil && meta.ID != id {
		err = fmt.Errorf("it describes snapshot %q", meta.ID)
	}
	if err != nil {
		return nil, unreadable(path, err)
	}
	sum, err := os.ReadFile(filepath.Join(s.dir, id, metaSumFile))
	if err != nil {
		return nil, unreadable(path, err)
	}
	if err := Format.Check(describe(meta), sum); err != nil {
		return nil, fmt.Errorf("open %s and its %s: %w", path, metaSumFile, err)
	}
	return meta, nil
}

// unreadable does not call a file damaged for having the wrong owner.
func unreadable(path string, cause error) error {
	if errors.Is(cause, fs.ErrPermission) {
		return cause
	}
	return fmt.Errorf("open %s: %w: %w", path, envelope.ErrDamaged, cause)
}

// check returns the index of the newest snapshot, or 0 if there is none.
func (s *Snapshots) check() (uint64, error) {
	names, err := s.names()
	if err != nil || len(names) == 0 {
		return 0, err
	}
	meta, content, err := s.Open(names[0].id)
	if err != nil {
		return 0, err
	}
	defer content.Close()
	// A leader of a later release may have sent it.
	if _, err := (&frames{from: bufio.NewReader(content)}).next(); err != nil {
		return 0, fmt.Errorf("open %s: %w", filepath.Join(s.dir, meta.ID, stateFile), err)
	}
	// The older one is what an operator falls back on, so damage to it must not go unnoticed.
	for _, spare := range names[1:min(len(names), snapshotsKept)] {
		if _, err := s.readMeta(spare.id); err != nil {
			return 0, fmt.Errorf("%w; %w", err, errSpareSnapshot)
		}
	}
	return meta.Index, nil
}

// removeLeftovers removes what a crash left half written or half deleted.
func (s *Snapshots) removeLeftovers() error {
	drafts, err := fs.Glob(os.DirFS(s.dir), "*"+draftSuffix)
	for _, name := range drafts {
		err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, name)))
	}
	return errors.Join(err, s.removeOld())
}

// removeOld removes all but the newest snapshots.
func (s *Snapshots) removeOld() error {
	names, err := s.names()
	if err != nil {
		return err
	}
	for _, name := range names[min(len(names), snapshotsKept):] {
		err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, name.id)))
	}
	return err
}

// snapshotName is what the name of a snapshot's directory says of it.
type snapshotName struct {
	id          string
	term, index uint64
}

var namePattern = regexp.MustCompile(`^\d+-\d+-\d+$`)

// names lists the finished snapshots in Raft's order, newest first, whatever state their files are in.
func (s *Snapshots) names() (names []snapshotName, err error) {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if name := (snapshotName{id: entry.Name()}); namePattern.MatchString(name.id) {
			_, scanErr := fmt.Sscanf(name.id, "%d-%d-", &name.term, &name.index)
			names, err = append(names, name), errors.Join(err, scanErr)
		}
	}
	slices.SortFunc(names, func(a, b snapshotName) int {
		return cmp.Or(cmp.Compare(b.term, a.term), cmp.Compare(b.index, a.index), cmp.Compare(b.id, a.id))
	})
	return names, err
}
