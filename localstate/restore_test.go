package localstate

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster-registry/muster/checks"
	"github.com/muster-registry/muster/internal/boltfile"
	"github.com/muster-registry/muster/internal/envelope"
	"github.com/muster-registry/muster/internal/pb"
)

func TestRestartLeavesWhatWasLeftOfTheTTL(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		identity := r.Identity()
		r.must(r.SaveSettings(t.Context(), func(s *pb.LocalSettings) { s.Servers = []string{"a"} }))
		r.must(errors.Join(r.add(service("long", time.Minute)), r.add(service("short", time.Second))))
		r.must(errors.Join(r.report("long", warning, "slow"), r.report("short", passing, "")))
		r.crash(10 * time.Second)

		if output := r.want("short", critical).Output; !strings.Contains(output, "last heartbeat at 2000-01-01T00:00:00.000Z") || r.lease("short").Status != critical {
			t.Errorf("output %q, lease %v", output, r.lease("short"))
		}
		if r.want("long", warning).Output != "slow" || !proto.Equal(identity, r.Identity()) || len(r.Settings().Servers) != 1 {
			t.Error("the output, the identity or the settings changed")
		}
		r.wantLeft("long", warning, 50*time.Second)
	})
}

func TestResultFromTheFutureIsNeverTrusted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.must(r.add(service("web", time.Minute)))
		later := time.Now().Add(time.Hour)
		r.must(r.disk.Commit(Writes{resultPrefix + "web": result{status: passing, at: later, deadline: later.Add(time.Minute)}.proto()}))
		r.crash(0)
		if output := r.want("web", critical).Output; !strings.Contains(output, "in the future") {
			t.Errorf("output %q", output)
		}
		r.crash(time.Hour + time.Second)
		r.want("web", critical)
	})
}

func TestProbeResultIsGoodForItsIntervalAndTimeout(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		probe := func(target string) Check {
			def := &pb.CheckDefinition{Type: pb.CheckType_TCP, Target: target, Interval: int64(10 * time.Second), Timeout: int64(time.Second)}
			return Check{Definition: &pb.LocalCheck{Id: "tcp", Definition: def}}
		}
		r.must(r.AddCheck(t.Context(), anyone, probe("old")))
		replaced := r.probes["tcp"]
		r.must(r.AddCheck(t.Context(), anyone, probe("new")))
		r.probes["tcp"](checks.Result{Status: passing})
		replaced(checks.Result{Status: critical})
		r.crash(11*time.Second - 1)
		r.want("tcp", passing)
		r.crash(1)
		r.want("tcp", critical)
		if r.must(r.RemoveCheck(t.Context(), anyone, "tcp")); len(r.probes) != 0 {
			t.Error("the probe outlived its check")
		}
	})
}

func TestCriticalTimeCountsAcrossRestarts(t *testing.T) {
	for down, left := range map[time.Duration]time.Duration{time.Minute: 70 * time.Second, time.Hour: 10 * time.Second} {
		withRig(t, func(_ *testing.T, r *rig) {
			web := service("web", 10*time.Second)
			web.Checks[0].Definition.Definition.DeregisterCriticalServiceAfter = int64(3 * time.Minute)
			r.must(errors.Join(r.add(web), r.report("web", passing, "")))
			time.Sleep(time.Minute)
			r.crash(down)
			time.Sleep(left - 1)
			r.want("web", critical)
			time.Sleep(2 * time.Nanosecond)
			r.want("web", absent)
			r.crash(0)
			r.want("web", absent)
		})
	}
}

func TestSecondOpenIsRefused(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		_, err := Open(r.options)
		r.refuse(err, boltfile.ErrInUse)
		r.must(r.add(service("web", time.Second)))
	})
}

func TestDamagedDatabaseIsRefusedAndLeftAlone(t *testing.T) {
	var sound []byte
	withRig(t, func(_ *testing.T, r *rig) {
		for i := range 60 {
			r.must(r.add(service(fmt.Sprint("service", i), time.Second)))
		}
		r.must(r.report("service7", passing, "a unique output"))
		var err error
		sound, err = os.ReadFile(r.path)
		r.must(err)
	})
	flipped := func(at int) []byte {
		damaged := bytes.Clone(sound)
		damaged[at] ^= 1
		return damaged
	}
	edited := func(edit func(*bbolt.Bucket) error) []byte {
		path := filepath.Join(t.TempDir(), "edited.db")
		written := os.WriteFile(path, sound, 0o600)
		db, err := bbolt.Open(path, 0o600, nil)
		if err != nil {
			t.Fatal(err)
		}
		err = errors.Join(written, db.Update(func(tx *bbolt.Tx) error { return edit(tx.Bucket(bucketName)) }), db.Close())
		content, readErr := os.ReadFile(path)
		if err != nil || readErr != nil {
			t.Fatal(err, readErr)
		}
		return content
	}
	for name, content := range map[string][]byte{
		"empty":              {},
		"text":               bytes.Repeat([]byte("not a database\n"), 1000),
		"cut off":            sound[:4*os.Getpagesize()],
		"first header page":  flipped(64),
		"second header page": flipped(os.Getpagesize() + 64),
		"a value":            flipped(bytes.Index(sound, []byte("a unique output"))),
		"a key":              bytes.ReplaceAll(sound, []byte("sservice59"), []byte("sservice5:")),
		"a lost record":      edited(func(b *bbolt.Bucket) error { return errors.Join(b.Delete([]byte("cservice7")), markCountSound(b)) }),
		"newer": edited(func(b *bbolt.Bucket) error {
			sealed, err := (format + 1).Seal([]byte(countKey), wrapperspb.UInt64(2))
			return errors.Join(err, b.Put([]byte(countKey), sealed))
		}),
	} {
		path, want := filepath.Join(t.TempDir(), "agent.db"), envelope.ErrDamaged
		if name == "newer" {
			want = envelope.ErrNewer
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(Options{Path: path}); !errors.Is(err, want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want %v with the path", name, err, want)
		}
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, content) {
			t.Errorf("%s: the file changed (%v)", name, err)
		}
	}
}
