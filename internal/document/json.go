package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
)

// ParseJSON reads one JSON value. Its error is an *Error.
func ParseJSON(data []byte) (*Node, error) {
	return parseJSON(data, math.MaxInt)
}

// DecodeJSON reads a request body of at most MaxRequestValues values into a struct, as Node.Decode does.
// Its error is an *Error.
func DecodeJSON[T any](data []byte, into *T) error {
	root, err := parseJSON(data, MaxRequestValues)
	if err != nil {
		return err
	}
	return root.Decode(into)
}

func parseJSON(data []byte, maxValues int) (*Node, error) {
	data, err := checkText(data)
	if err != nil {
		return nil, err
	}
	if !json.Valid(data) {
		return nil, explainJSON(data)
	}
	walk := jsonWalk{rest: string(data), line: 1, maxValues: maxValues, open: make([]Node, 0, 16)}
	root, err := walk.value(0)
	if err != nil {
		return nil, err
	}
	return &root, nil
}

func explainJSON(data []byte) *Error {
	if len(bytes.TrimSpace(data)) == 0 {
		return &Error{Problem: "expected a JSON object, found nothing"}
	}
	err := json.Unmarshal(data, new(json.RawMessage))
	line := 0
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line = 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
	}
	return &Error{Line: line, Problem: "invalid JSON: " + err.Error()}
}

// jsonWalk builds the tree of a text that encoding/json has found valid, so it checks no syntax.
// The library's own readers would lose the lines, and all but the last of a repeated key.
type jsonWalk struct {
	rest              string
	line              int
	values, maxValues int
	// open holds the children so far of every unfinished container, so that each is allocated once.
	open []Node
}

// peek moves to the next token and returns its first byte.
func (w *jsonWalk) peek() byte {
	for i := 0; ; i++ {
		switch c := w.rest[i]; c {
		case '\n':
			w.line++
		case ' ', '\t', '\r', ',', ':':
		default:
			w.rest = w.rest[i:]
			return c
		}
	}
}

func (w *jsonWalk) take(length int) string {
	text := w.rest[:length]
	w.rest = w.rest[length:]
	return text
}

func (w *jsonWalk) value(depth int) (n Node, err error) {
	first := w.peek()
	n.Line = w.line
	w.values++
	if w.values > w.maxValues {
		return n, &Error{Line: w.line, Problem: fmt.Sprintf("more than %d values in one request", w.maxValues)}
	}
	switch first {
	case '{':
		n.Kind = Object
		n.Children, err = w.children('}', depth+1)
	case '[':
		n.Kind = List
		n.Children, err = w.children(']', depth+1)
	case '"':
		n.Kind = String
		n.Text, err = w.text()
	case 't':
		n.Kind, n.Text = Bool, w.take(len("true"))
	case 'f':
		n.Kind, n.Text = Bool, w.take(len("false"))
	case 'n':
		w.take(len("null"))
	default:
		n.Kind, n.Text = Number, w.take(len(w.rest)-len(strings.TrimLeft(w.rest, "0123456789+-.eE")))
	}
	return n, err
}

func (w *jsonWalk) children(closer byte, depth int) ([]Node, error) {
	if depth > MaxDepth {
		return nil, tooDeep(w.line)
	}
	w.take(1)
	start := len(w.open)
	for w.peek() != closer {
		var key string
		var err error
		line := w.line
		if closer == '}' {
			if key, err = w.text(); err != nil {
				return nil, err
			}
		}
		child, err := w.value(depth)
		if err != nil {
			return nil, err
		}
		child.Key, child.Line = key, line
		w.open = append(w.open, child)
	}
	w.take(1)
	children := append([]Node(nil), w.open[start:]...)
	w.open = w.open[:start]
	return children, nil
}

func (w *jsonWalk) text() (string, error) {
	end, escaped := 1, false
	for ; w.rest[end] != '"'; end++ {
		if w.rest[end] == '\\' {
			escaped = true
			end++
		}
	}
	quoted := w.take(end + 1)
	if !escaped {
		return quoted[1:end], nil
	}
	var text string
	if err := json.Unmarshal([]byte(quoted), &text); err != nil {
		return "", &Error{Line: w.line, Problem: "invalid JSON: " + err.Error()}
	}
	return text, nil
}

// MarshalJSON writes the node as JSON, whichever language it was read from.
func (n *Node) MarshalJSON() ([]byte, error) {
	switch n.Kind {
	case Null:
		return []byte("null"), nil
	case Bool, Number:
		return []byte(n.Text), nil
	case String:
		return json.Marshal(n.Text)
	case List:
		return json.Marshal(append([]Node{}, n.Children...))
	default:
		members := make(map[string]*Node, len(n.Children))
		for i := range n.Children {
			members[n.Children[i].Key] = &n.Children[i]
		}
		return json.Marshal(members)
	}
}
