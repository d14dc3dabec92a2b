package checks

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// DefaultOutputLimit is how many bytes of output a check keeps unless told otherwise.
const DefaultOutputLimit = 4096

// Truncate returns output as valid UTF-8 of at most limit bytes. Output that
// was cut ends with a note of how much was dropped, if the limit has room for one.
func Truncate(output string, limit int) string {
	return truncate(output, rest{}, limit)
}

// rest is the part of an output that was never held in memory.
type rest struct {
	bytes int64
	more  bool // reading stopped before the end, so bytes is a lower bound
}

func truncate(output string, unheld rest, limit int) string {
	output = strings.ToValidUTF8(output, "\uFFFD")
	if len(output) <= limit && unheld == (rest{}) {
		return output
	}
	note := func(kept int) string {
		dropped := int64(len(output)-kept) + unheld.bytes
		if unheld.more {
			return fmt.Sprintf("... [at least %d bytes dropped]", dropped)
		}
		return fmt.Sprintf("... [%d bytes dropped]", dropped)
	}
	room := limit - len(note(0)) // no note is longer
	if room < 0 {
		return strings.Clone(head(output, max(limit, 0)))
	}
	kept := head(output, room)
	return kept + note(len(kept))
}

// head returns at most n bytes of text, without splitting a character.
func head(text string, n int) string {
	if n >= len(text) {
		return text
	}
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	return text[:n]
}

// capture is a writer that keeps the first limit bytes and counts the others.
type capture struct {
	limit int
	kept  []byte
	rest  rest
}

func (c *capture) Write(p []byte) (int, error) {
	n := min(len(p), c.limit-len(c.kept))
	c.kept = append(c.kept, p[:n]...)
	c.rest.bytes += int64(len(p) - n)
	return len(p), nil
}
