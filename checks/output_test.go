package checks

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTruncate(t *testing.T) {
	for _, test := range []struct {
		output string
		limit  int
		want   string
	}{
		{"short", 5, "short"},
		{"a\xffb", 10, "a\uFFFDb"},
		{strings.Repeat("x", 100), 30, "xxxxxxx... [93 bytes dropped]"},
		{strings.Repeat("日", 100), 30, "日日... [294 bytes dropped]"},
		{"日本語", 4, "日"},
	} {
		if got := Truncate(test.output, test.limit); got != test.want {
			t.Errorf("Truncate(%.20q, %d) = %q, want %q", test.output, test.limit, got, test.want)
		}
	}
}

func FuzzTruncate(f *testing.F) {
	f.Add(strings.Repeat("a\xff", 30), uint8(60))
	f.Add(strings.Repeat("🙂", 30), uint8(33))
	f.Add("a", uint8(0))
	f.Fuzz(func(t *testing.T, output string, limit uint8) {
		got := Truncate(output, int(limit))
		if len(got) > int(limit) || !utf8.ValidString(got) || Truncate(got, int(limit)) != got {
			t.Errorf("Truncate(%q, %d) = %q", output, limit, got)
		}
	})
}
