package formattest

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add what is new to the recorded listings; no line is ever dropped")

// Listing holds a package to the lines recorded at path: none may go or change, and a new one must be recorded.
func Listing(t testing.TB, path string, current []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if !os.IsNotExist(err) {
		Must(t, err)
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	if gone := without(recorded, current); len(gone) > 0 {
		t.Errorf("users rely on these lines of %s, which are gone or changed; put them back, and add beside them:\n%s", path, strings.Join(gone, "\n"))
	}
	switch added := without(current, recorded); {
	case len(added) > 0 && *update:
		Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Must(t, os.WriteFile(path, []byte(strings.Join(without(slices.Concat(recorded, added), nil), "\n")+"\n"), 0o644))
	case len(added) > 0:
		t.Errorf("these are new; to promise them for good, run `go test ./cmd/muster ./agent/config -run Surface -update`:\n%s", strings.Join(added, "\n"))
	}
}

// without returns the lines that are not among others, sorted and each once.
func without(lines, others []string) []string {
	others = slices.Sorted(slices.Values(others))
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(lines))), func(line string) bool {
		_, found := slices.BinarySearch(others, line)
		return found
	})
}
