package localstate

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/formattest"
	"github.com/muster-registry/muster/internal/pb"
)

// fixtureRecords reads what a fixture holds. Each paragraph is a key, and then its value.
func fixtureRecords(t *testing.T, set string) Writes {
	records, all := Writes{}, &stored{settings: &pb.LocalSettings{}, results: map[string]*pb.LocalResult{}}
	for _, paragraph := range formattest.Paragraphs(t, filepath.Join(set, "agent.txt")) {
		key, text, _ := strings.Cut(paragraph, "\n")
		records[key] = all.slot(key[:1], key[1:])
		formattest.Must(t, prototext.Unmarshal([]byte(text), records[key]))
	}
	return records
}

// save opens a database, makes some commits, and returns what it held before them.
func save(path string, commits ...Writes) (Writes, error) {
	s, all, err := openStore(path, "")
	if err != nil {
		return nil, err
	}
	records := Writes{identityKey: all.identity, settingsKey: all.settings}
	for _, service := range all.services {
		records[servicePrefix+service.Service.Id] = service
	}
	for _, check := range all.checks {
		records[checkPrefix+check.Id] = check
	}
	for id, result := range all.results {
		records[resultPrefix+id] = result
	}
	for _, changes := range commits {
		err = errors.Join(err, s.Commit(changes))
	}
	return records, errors.Join(err, s.Close())
}

func TestFixturesOpenWhole(t *testing.T) {
	var held []proto.Message
	for _, set := range formattest.Sets(t) {
		want := fixtureRecords(t, set)
		if path := filepath.Join(set, "agent.db"); formattest.Wanted(path) {
			_, err := save(path, want)
			formattest.Must(t, err)
		}
		got, err := save(filepath.Join(formattest.Copy(t, set), "agent.db"))
		if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", set, err, diff)
		}
		held = slices.AppendSeq(held, maps.Values(got))
	}
	catalogsOwn := []string{"muster.Service.agent_tags", "muster.Service.create_index", "muster.Service.modify_index"}
	if diff := cmp.Diff(catalogsOwn, formattest.Unused(held)); diff != "" {
		t.Errorf("no fixture holds these; add a set, as docs/contributing/extending.md says:\n%s", diff)
	}
}

func TestDamagedDatabaseIsRefusedOrUnchanged(t *testing.T) {
	// Enough records and commits for branch pages, records longer than a page, and free pages with old content.
	path, commits := filepath.Join(t.TempDir(), "agent.db"), []Writes{fixtureRecords(t, formattest.Sets(t)[0]), {}, {}, {}}
	for n := range 90 {
		id := fmt.Sprint("service-", n%60)
		commits[1+n/30][servicePrefix+id] = &pb.LocalService{Service: &pb.Service{Id: id, Port: uint32(n)}, Token: strings.Repeat("t", 1<<(n%14))}
	}
	_, err := save(path, commits...)
	formattest.Must(t, err)
	formattest.Sweep(t, path, func() (string, error) {
		if _, err := save(path, commits[1]); err != nil {
			return "", err
		}
		// Damage to the list of free pages shows only after a write.
		records, err := save(path)
		formattest.Must(t, err)
		var content strings.Builder
		for _, key := range slices.Sorted(maps.Keys(records)) {
			value, err := proto.MarshalOptions{Deterministic: true}.Marshal(records[key])
			formattest.Must(t, err)
			content.WriteString(key + string(value))
		}
		return content.String(), nil
	}, path, "move it away")
}

func TestNewerDatabaseIsRefusedUntouched(t *testing.T) {
	extended := &pb.LocalSettings{}
	extended.ProtoReflect().SetUnknown([]byte{15 << 3, 1})
	for name, test := range map[string]struct {
		format envelope.Format
		key    string
		value  proto.Message
	}{
		"a higher version":     {format + 1, countKey, &pb.LocalSettings{}},
		"a new field":          {format, settingsKey, extended},
		"a new kind of record": {format, "a", &pb.LocalSettings{}},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(formattest.Copy(t, formattest.Sets(t)[0]), "agent.db")
			sealed, err := test.format.Seal([]byte(test.key), test.value)
			formattest.Must(t, err)
			db, err := bbolt.Open(path, 0o600, nil)
			formattest.Must(t, err)
			err = db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(bucketName).Put([]byte(test.key), sealed) })
			formattest.Must(t, errors.Join(err, db.Close()))
			content, err := os.ReadFile(path)
			formattest.Must(t, err)

			_, err = save(path)
			formattest.Refused(t, err, envelope.ErrNewer, path, content, path, "run that version")
		})
	}
}

func TestFailedCommitChangesNothingEvenIfItStands(t *testing.T) {
	record := func(id string, port uint32) *pb.LocalService {
		return &pb.LocalService{Service: &pb.Service{Id: id, Port: port}}
	}
	// Each letter is the fate of one transaction: it stands though it fails, or is lost.
	for _, fates := range []string{"l", "s", "sl", "ss", "sls", "ssl"} {
		path := filepath.Join(t.TempDir(), "agent.db")
		s, _, err := openStore(path, "")
		formattest.Must(t, err)
		formattest.Must(t, s.Commit(Writes{"schanged": record("changed", 1), "sremoved": record("removed", 1)}))
		left := fates
		s.transact = func(write func(*bbolt.Tx) error) error {
			if left == "" {
				return s.db.Update(write)
			}
			stands := left[0] == 's'
			left = left[1:]
			if stands {
				return errors.Join(s.db.Update(write), errFull)
			}
			return s.db.Update(func(tx *bbolt.Tx) error { return errors.Join(write(tx), errFull) })
		}
		for left != "" {
			if s.Commit(Writes{"schanged": record("changed", 2), "sremoved": nil, "sadded": record("added", 1), "smore": record("more", 1)}) == nil {
				t.Fatalf("%s: the commit did not fail", fates)
			}
		}
		formattest.Must(t, errors.Join(s.Commit(Writes{"slater": record("later", 1)}), s.Close()))

		got, err := save(path)
		delete(got, identityKey)
		want := Writes{settingsKey: &pb.LocalSettings{}, "schanged": record("changed", 1), "sremoved": record("removed", 1), "slater": record("later", 1)}
		if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", fates, err, diff)
		}
	}
}

func TestFirstReleasesWrongCountIsMended(t *testing.T) {
	for _, count := range []uint64{2, 1000} {
		set := formattest.Sets(t)[0]
		path := filepath.Join(formattest.Copy(t, set), "agent.db")
		db, err := bbolt.Open(path, 0o600, nil)
		formattest.Must(t, err)
		err = db.Update(func(tx *bbolt.Tx) error {
			return put(tx.Bucket(bucketName), []byte(countKey), wrapperspb.UInt64(count))
		})
		formattest.Must(t, errors.Join(err, db.Close()))
		// The second time, the count has been written again and is held to.
		for range 2 {
			got, err := save(path, Writes{})
			if diff := cmp.Diff(fixtureRecords(t, set), got, protocmp.Transform()); err != nil || diff != "" {
				t.Fatalf("with a count of %d: %v\n%s", count, err, diff)
			}
		}
	}
}
