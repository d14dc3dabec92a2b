package formattest

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/metrics"
	"strings"
	"testing"

	"github.com/muster-registry/muster/internal/envelope"
)

var (
	cases = flag.Int("damage", 150, "the number of ways in which to damage each file")
	seed  = flag.Uint64("damage-seed", 1, "decides the damage")
)

const pageSize = 4096

// Sweep damages the file at path in many ways. Each time, read must give what it gave for the sound file, or else
// leave the file alone and refuse it on one line that holds all of mentions.
func Sweep(t *testing.T, path string, read func() (string, error), mentions ...string) {
	t.Helper()
	sound, err := os.ReadFile(path)
	Must(t, err)
	before := allocated()
	want, err := read()
	Must(t, err)
	mayAllocate := 4*(allocated()-before) + 16<<20

	random, refused := rand.New(rand.NewPCG(*seed, 0)), 0
	for n := range *cases {
		content, how := damage(bytes.Clone(sound), n, random)
		Must(t, os.WriteFile(path, content, 0o600))
		before := allocated()
		got, err := read()
		if spent := allocated() - before; spent > mayAllocate {
			t.Fatalf("%s: reading took %d bytes of memory", how, spent)
		}
		if err == nil {
			if got != want {
				t.Fatalf("%s: the content changed unnoticed, from\n%s\nto\n%s", how, want, got)
			}
			continue
		}
		refused++
		Refused(t, fmt.Errorf("%s: %w", how, err), envelope.ErrDamaged, path, content, mentions...)
	}
	Must(t, os.WriteFile(path, sound, 0o600))
	t.Logf("%d bytes: %d cases, %d refused, %d harmless", len(sound), *cases, refused, *cases-refused)
}

// Refused requires an error of a kind, on one line that holds all of mentions, and the file at path to hold content still.
func Refused(t *testing.T, err, kind error, path string, content []byte, mentions ...string) {
	t.Helper()
	if !errors.Is(err, kind) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %q, want one line that says %q", err, kind)
	}
	for _, mention := range mentions {
		if !strings.Contains(err.Error(), mention) {
			t.Fatalf("%q does not mention %q", err, mention)
		}
	}
	if after, readErr := os.ReadFile(path); readErr != nil || !bytes.Equal(after, content) {
		t.Fatalf("%s was changed (%v), after: %v", path, readErr, err)
	}
}

func damage(content []byte, n int, random *rand.Rand) (damaged []byte, how string) {
	// A database ends in room that it has yet to use.
	at := random.IntN(len(bytes.TrimRight(content, "\x00")))
	page := content[at/pageSize*pageSize:]
	page = page[:min(len(page), pageSize)]
	switch kind := n % 10; {
	case n == 0:
		return nil, "emptied"
	case kind == 0:
		return content[:at], fmt.Sprint("cut off at byte ", at)
	case kind == 1:
		clear(page)
		return content, fmt.Sprint("zeroed page ", at/pageSize)
	case kind == 2:
		for i := range page[at%pageSize : min(len(page), at%pageSize+64)] {
			content[at+i] = byte(random.Uint32())
		}
		return content, fmt.Sprint("noise from byte ", at)
	case kind < 7 && len(content) > pageSize:
		// The structure of a database is at the start of its pages.
		at = at/pageSize*pageSize + random.IntN(min(len(page), 16<<random.IntN(5)))
	}
	bit := random.IntN(8)
	content[at] ^= 1 << bit
	return content, fmt.Sprintf("flipped bit %d of byte %d", bit, at)
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
