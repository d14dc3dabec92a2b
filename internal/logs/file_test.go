package logs

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeLog opens a log, writes the records a minute apart, and closes it.
func writeLog(t *testing.T, path string, rotation Rotation, records ...string) {
	t.Helper()
	file, err := OpenFile(path, rotation)
	must(t, err)
	for _, record := range records {
		_, err := io.WriteString(file, record)
		must(t, err)
		time.Sleep(time.Minute)
	}
	must(t, file.Close())
}

// expectFiles compares the contents of a directory's files, in the order of their names.
func expectFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		got = append(got, string(text))
	}
	if !slices.Equal(got, want) {
		t.Errorf("%v hold %q, want %q", entries, got, want)
	}
}

func TestRotation(t *testing.T) {
	for name, test := range map[string]struct {
		rotation Rotation
		want     []string
	}{
		"never":         {Rotation{}, []string{"abcde"}},
		"by size":       {Rotation{Bytes: 2}, []string{"ab", "cd", "e"}},
		"by age":        {Rotation{After: 3 * time.Minute}, []string{"abc", "de"}},
		"keeping two":   {Rotation{Bytes: 1, Keep: 2}, []string{"c", "d", "e"}},
		"keeping none":  {Rotation{Bytes: 1, Keep: -1}, []string{"e"}},
		"keeping a lot": {Rotation{Bytes: 4, Keep: 9}, []string{"abcd", "e"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				writeLog(t, filepath.Join(dir, "agent.log"), test.rotation, "a", "b", "c", "d", "e")
				expectFiles(t, dir, test.want...)
			})
		})
	}
}

func TestRestartAppendsAndCountsWhatIsThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		writeLog(t, dir, Rotation{Bytes: 3}, "a", "b")
		writeLog(t, filepath.Join(dir, "muster.log"), Rotation{Bytes: 3}, "c", "d")
		expectFiles(t, dir, "abc", "d")
	})
}

func TestOtherFilesAreNeverRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for _, name := range []string{"agent-2.log", "agent-2-946684800000000000.log", "agent-946684800000000000.log.gz"} {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte("other"), 0o600))
		}
		writeLog(t, filepath.Join(dir, "agent.log"), Rotation{Bytes: 1, Keep: -1}, "a", "b")
		expectFiles(t, dir, "other", "other", "other", "b")
	})
}

func TestLogGoesOnAfterItsFileWasRemoved(t *testing.T) {
	dir := t.TempDir()
	file, err := OpenFile(dir, Rotation{Bytes: 1})
	must(t, err)
	_, err = io.WriteString(file, "a")
	must(t, err)
	must(t, os.Remove(filepath.Join(dir, "muster.log")))
	if _, err := io.WriteString(file, "b"); err == nil {
		t.Error("the failed rotation was not reported")
	}
	must(t, file.Close())
	expectFiles(t, dir, "b")
}
