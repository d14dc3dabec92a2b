package document

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// maxKeyBytes keeps a huge key from being folded again for every string below it.
const maxKeyBytes = 64

// ErrTooLong means that a body is over its limit, even without its free text.
var ErrTooLong = errors.New("the body is too long")

// FreeText names the strings of a JSON request that only people read, such as a check's output.
// They are often pasted in by a script, and a fault in one must not cost the request its effect.
type FreeText struct {
	// Paths lead to the strings, key by key, with no list indexes.
	Paths [][]string
	// CutTo is the length that a string is cut to, if there is no room to read it whole.
	CutTo int
}

// Read returns a body for DecodeJSON, with its free text mended and all else as it was sent.
// The free text has maxBytes of room, and what does not fit is dropped. The rest may be maxBytes long too.
func (f FreeText) Read(body io.Reader, maxBytes int) ([]byte, error) {
	// The buffer is small because most bodies are, and every heartbeat pays for it.
	m := mender{FreeText: f, in: bufio.NewReaderSize(body, 512), room: maxBytes, textRoom: maxBytes}
	for {
		err := m.next()
		if errors.Is(err, io.EOF) {
			return m.out, nil // DecodeJSON refuses a body that ends too soon
		}
		if err != nil {
			return nil, err
		}
	}
}

// mender copies JSON, and follows just enough of it to know where it is. It checks no syntax.
type mender struct {
	FreeText
	in             *bufio.Reader
	out            []byte
	room, textRoom int

	keys       []string // the current key of each open object
	lastString []byte   // which a colon makes a key
	afterColon bool
}

// next copies one string, or one byte that is outside of any.
func (m *mender) next() error {
	c, err := m.in.ReadByte()
	if err != nil {
		return err
	}
	switch c {
	case ' ', '\t', '\r', '\n':
		return m.copy(c)
	case '"':
		return m.nextString()
	case '{':
		if len(m.keys) == MaxDepth {
			return tooDeep(0)
		}
		m.keys = append(m.keys, "")
	case '}':
		m.keys = m.keys[:max(len(m.keys)-1, 0)]
	case ':':
		if len(m.keys) > 0 {
			m.keys[len(m.keys)-1] = string(m.lastString)
		}
	}
	m.lastString, m.afterColon = nil, c == ':'
	return m.copy(c)
}

func (m *mender) copy(data ...byte) error {
	if len(data) > m.room {
		return ErrTooLong
	}
	m.room -= len(data)
	m.out = append(m.out, data...)
	return nil
}

func (m *mender) nextString() error {
	free := m.afterColon && slices.ContainsFunc(m.Paths, m.isAt)
	m.afterColon = false
	if free {
		return m.mendString()
	}
	raw, whole, err := m.readString(m.room)
	if err != nil {
		return err
	}
	if !whole {
		return ErrTooLong
	}
	m.lastString = raw
	return m.copy(quoted(raw)...)
}

func (m *mender) isAt(path []string) bool {
	return slices.EqualFunc(m.keys, path, func(key, want string) bool {
		return len(key) <= maxKeyBytes && FoldKey(key) == FoldKey(want)
	})
}

func (m *mender) mendString() error {
	raw, whole, err := m.readString(m.textRoom)
	if err != nil {
		return err
	}
	var unread int64
	if !whole {
		if unread, err = m.skipString(); err != nil {
			return err
		}
	}
	text, err := unquoteLeniently(raw)
	if err != nil {
		return err
	}
	if !whole {
		text = cutText(text, unread, min(m.CutTo, m.textRoom))
	}
	m.textRoom -= min(len(text), m.textRoom)
	encoded, err := json.Marshal(text)
	m.out = append(m.out, encoded...)
	return err
}

// readString reads to the end of a string whose opening quote is gone, or stops once it has over limit bytes.
func (m *mender) readString(limit int) (raw []byte, whole bool, err error) {
	for escaped := false; escaped || len(raw) <= limit; {
		c, err := m.in.ReadByte()
		if err != nil {
			return nil, false, inString(err)
		}
		if c == '"' && !escaped {
			return raw, true, nil
		}
		raw = append(raw, c)
		escaped = c == '\\' && !escaped
	}
	return raw, false, nil
}

// skipString drops the rest of a string, and returns how long that was.
func (m *mender) skipString() (skipped int64, err error) {
	for escaped := false; ; skipped++ {
		c, err := m.in.ReadByte()
		if err != nil {
			return 0, inString(err)
		}
		if c == '"' && !escaped {
			return skipped, nil
		}
		escaped = c == '\\' && !escaped
	}
}

func inString(err error) error {
	if errors.Is(err, io.EOF) {
		return &Error{Problem: "invalid JSON: it ends inside a string"}
	}
	return err
}

func quoted(raw []byte) []byte { return slices.Concat([]byte{'"'}, raw, []byte{'"'}) }

// escapeOrFault matches a valid escape, or else one byte that JSON wants escaped.
var escapeOrFault = regexp.MustCompile(`\\["\\/bfnrt]|\\u[[:xdigit:]]{4}|[\\\x00-\x1f]`)

// unquoteLeniently takes a control character or a stray backslash as itself.
// The library replaces lone surrogates, and bytes that are not UTF-8.
func unquoteLeniently(raw []byte) (text string, err error) {
	literal := quoted(raw)
	if !json.Valid(literal) {
		literal = escapeOrFault.ReplaceAllFunc(literal, func(found []byte) []byte {
			if len(found) > 1 {
				return found
			}
			return fmt.Appendf(nil, `\u%04x`, found[0])
		})
	}
	err = json.Unmarshal(literal, &text)
	return text, err
}

// cutText ends a text with a note of how much is missing. If the limit has room for it, the two are within it.
func cutText(text string, unread int64, limit int) string {
	note := func(kept string) string {
		return fmt.Sprintf("... [%d bytes dropped]", int64(len(text)-len(kept))+unread)
	}
	room := max(limit-len(note("")), 0) // no note is longer
	kept := strings.ToValidUTF8(text[:min(room, len(text))], "")
	return kept + note(kept)
}
