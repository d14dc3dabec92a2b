package formattest

import (
	"os"
	"path/filepath"
	"testing"
)

type spy struct {
	testing.TB
	failed bool
}

func (s *spy) Errorf(string, ...any) { s.failed = true }

func TestListingOnlyGrows(t *testing.T) {
	defer func(was bool) { *update = was }(*update)
	for name, test := range map[string]struct {
		current       []string
		update, fails bool
		after         string
	}{
		"the same":               {[]string{"c", "a"}, false, false, "a\nc\n"},
		"an unrecorded addition": {[]string{"a", "b", "c"}, false, true, "a\nc\n"},
		"a recorded addition":    {[]string{"a", "b", "c"}, true, false, "a\nb\nc\n"},
		"a removal":              {[]string{"a"}, false, true, "a\nc\n"},
		"a change, with -update": {[]string{"a", "d"}, true, true, "a\nc\nd\n"},
	} {
		path, s := filepath.Join(t.TempDir(), "listing"), &spy{TB: t}
		Must(t, os.WriteFile(path, []byte("a\nc\n"), 0o600))
		*update = test.update
		Listing(s, path, test.current)
		if after, err := os.ReadFile(path); err != nil || s.failed != test.fails || string(after) != test.after {
			t.Errorf("%s: failed %v, and left %q (%v)", name, s.failed, after, err)
		}
	}
}
