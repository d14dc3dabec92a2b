// Package document reads the JSON and HCL that users write: config files, ACL rules and request bodies.
//
// Either language parses into one tree of Nodes with line numbers, and a tree decodes into Go structs.
// Nothing that was written is dropped: it is read, or it is an error. Only FreeText is excepted.
// Errors name keys and kinds of value but do not quote values, which may be secrets, unless a
// field's own unmarshaler does.
//
// The libraries parse, but the decoding is ours: theirs give no line for a bad value, pass over repeated or
// misspelt keys, and read one setting differently in the two languages.
package document

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// MaxDepth is how deeply objects and lists may nest.
	MaxDepth = 32
	// MaxRequestValues is how many values DecodeJSON reads. It bounds the memory that a small body can claim.
	MaxRequestValues = 20_000
)

// Kind is the type of a Node.
type Kind uint8

// The kinds of Node.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Object
)

// String names the kind as an error message does.
func (k Kind) String() string {
	return [...]string{"null", "true or false", "a number", "a string", "a list", "an object"}[k]
}

// Node is one value of a document. HCL's `a "b" { ... }` is the same tree as JSON's `"a": {"b": {...}}`.
type Node struct {
	Kind Kind
	// Line counts from 1. For a member of an object it is the line of the key.
	Line int
	// Key is set on the members of an object.
	Key string
	// Text is a string's content, a number in JSON's notation, or "true" or "false".
	Text string
	// Children are a list's elements or an object's members, in the order written. Keys may repeat.
	Children []Node
}

// Error is a fault at one place in a document.
type Error struct {
	// Line is 0 when the fault has no place.
	Line int
	// Path leads to the faulty value, as in `checks[1].ttl`. It is empty for the document itself.
	Path    string
	Problem string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Detail()
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Detail())
}

// Detail is the message without its line, for a caller that puts the line beside a file's name.
func (e *Error) Detail() string {
	if e.Path == "" {
		return e.Problem
	}
	return e.Path + ": " + e.Problem
}

// Parse reads HCL, or JSON if the data starts with a brace, which HCL never does.
// As in HCL, a comma may then follow the last item of a list or an object.
func Parse(data []byte) (*Node, error) {
	if bytes.HasPrefix(bytes.TrimSpace(bytes.TrimPrefix(data, byteOrderMark)), []byte("{")) {
		return ParseJSON(withoutLastCommas(data))
	}
	return ParseHCL(data)
}

var stringOrLastComma = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|,\s*[\]}]`)

func withoutLastCommas(data []byte) []byte {
	return stringOrLastComma.ReplaceAllFunc(data, func(found []byte) []byte { return bytes.TrimPrefix(found, []byte(",")) })
}

// FoldKey returns the form in which keys are compared: lower case, with no underscores.
func FoldKey(key string) string {
	return string(appendFolded(nil, key))
}

func appendFolded(to []byte, key string) []byte {
	for i := range len(key) {
		switch c := key[i]; {
		case 'A' <= c && c <= 'Z':
			to = append(to, c+'a'-'A')
		case c != '_':
			to = append(to, c)
		}
	}
	return to
}

// Equal reports whether two nodes hold the same value, wherever and under whichever key they stand.
func (n *Node) Equal(other *Node) bool {
	return n.Kind == other.Kind && n.Text == other.Text &&
		slices.EqualFunc(n.Children, other.Children, func(a, b Node) bool { return a.Key == b.Key && a.Equal(&b) })
}

var byteOrderMark = []byte("\uFEFF")

// checkText returns data without its byte-order mark, if it is UTF-8.
func checkText(data []byte) ([]byte, error) {
	data = bytes.TrimPrefix(data, byteOrderMark)
	if utf8.Valid(data) {
		return data, nil
	}
	line := 1
	for text := range bytes.Lines(data) {
		if !utf8.Valid(text) {
			break
		}
		line++
	}
	return nil, &Error{Line: line, Problem: "the text is not UTF-8; save or send it as UTF-8"}
}

func tooDeep(line int) *Error {
	return &Error{Line: line, Problem: fmt.Sprintf("objects and lists nest more than %d deep", MaxDepth)}
}

// shorten keeps users' text in a message to one short line.
func shorten(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace(text)
}
