package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"
)

// ParseHCL reads a document in version 1 of HCL, the one in Consul's files. The root is an object.
// Its error is an *Error.
func ParseHCL(data []byte) (root *Node, err error) {
	if data, err = checkText(data); err != nil {
		return nil, err
	}
	defer func() {
		if recover() != nil { // the library panics on text that it cannot read
			root, err = nil, &Error{Problem: "invalid HCL"}
		}
	}()
	data = append(slices.Clip(data), '\n') // or a heredoc on the last line would have no end
	// The parser does the same to line ends, and checkTokens must see what it sees.
	if err := checkTokens(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))); err != nil {
		return nil, err
	}
	file, err := parser.Parse(data)
	if err != nil {
		if at, ok := errors.AsType[*parser.PosError](err); ok {
			lastLine := 1 + bytes.Count(bytes.TrimRight(data, " \t\r\n"), []byte("\n"))
			return nil, invalidHCL(token.Pos{Line: min(at.Pos.Line, lastLine)}, at.Err.Error())
		}
		return nil, invalidHCL(token.Pos{}, err.Error())
	}
	members, err := hclMembers(file.Node.(*ast.ObjectList), 1)
	if err != nil {
		return nil, err
	}
	return &Node{Kind: Object, Line: 1, Children: members}, nil
}

func invalidHCL(at token.Pos, problem string) *Error {
	if strings.Contains(problem, "expected start of object") {
		problem = `expected "=" or "{" after a key` // the library quotes the line, which may hold a secret
	} else if strings.Contains(problem, "characters in heredoc anchor") {
		problem = "nothing, not even a space, may follow a heredoc's <<MARKER on its line"
	}
	return &Error{Line: at.Line, Problem: "invalid HCL: " + shorten(problem, 200)}
}

// checkTokens finds, in one pass, what the parser gets wrong: it takes seconds over deep nesting, and
// drops a key without a word when its value is missing or its brackets do not match.
func checkTokens(data []byte) error {
	// HCL takes a lone CR for a space, so the first comment would swallow the rest of the file.
	if before, _, found := bytes.Cut(data, []byte("\r")); found {
		return invalidHCL(token.Pos{Line: 1 + bytes.Count(before, []byte("\n"))}, "a line ends in CR alone; save the file with LF or CRLF")
	}
	var failure *Error
	tokens := scanner.New(data)
	tokens.Error = func(at token.Pos, problem string) {
		if failure == nil {
			failure = invalidHCL(at, problem)
		}
	}
	var open []token.Token
	var previous token.Token
	for {
		next := tokens.Scan()
		if failure != nil {
			return failure
		}
		if next.Type == token.COMMENT {
			continue
		}
		if previous.Type == token.ASSIGN && !startsValue(next.Type) {
			return invalidHCL(previous.Pos, `expected a value after "="; a string goes in double quotes`)
		}
		switch next.Type {
		case token.LBRACE, token.LBRACK:
			open = append(open, next)
			if len(open) >= MaxDepth {
				return tooDeep(next.Pos.Line)
			}
		case token.RBRACE, token.RBRACK:
			if len(open) == 0 || (open[len(open)-1].Type == token.LBRACE) != (next.Type == token.RBRACE) {
				return invalidHCL(next.Pos, fmt.Sprintf("%q has no opening bracket of its kind", next.Text))
			}
			open = open[:len(open)-1]
		case token.EOF:
			if len(open) > 0 {
				last := open[len(open)-1]
				return invalidHCL(last.Pos, fmt.Sprintf("%q is never closed", last.Text))
			}
			return nil
		}
		previous = next
	}
}

func startsValue(t token.Type) bool {
	return t == token.LBRACE || t == token.LBRACK || t.IsLiteral() && t != token.IDENT
}

// hclMembers converts the items of an object that is depth containers deep, itself included.
func hclMembers(list *ast.ObjectList, depth int) ([]Node, error) {
	var members []Node
	for _, item := range list.Items {
		// Each label of a block is one more object around it.
		n, err := hclValue(item.Val, depth+len(item.Keys)-1)
		if err != nil {
			return nil, err
		}
		for i := len(item.Keys) - 1; i >= 0; i-- {
			key, err := hclLiteral(item.Keys[i].Token)
			if err != nil {
				return nil, err
			}
			n.Key, n.Line = key.Text, key.Line
			if i > 0 {
				n = Node{Kind: Object, Children: []Node{n}}
			}
		}
		members = append(members, n)
	}
	return members, nil
}

func hclValue(value ast.Node, depth int) (n Node, err error) {
	if literal, ok := value.(*ast.LiteralType); ok {
		return hclLiteral(literal.Token)
	}
	n.Line = value.Pos().Line
	if depth >= MaxDepth {
		return n, tooDeep(n.Line)
	}
	if object, ok := value.(*ast.ObjectType); ok {
		n.Kind = Object
		n.Children, err = hclMembers(object.List, depth+1)
		return n, err
	}
	n.Kind = List
	for _, element := range value.(*ast.ListType).List {
		child, err := hclValue(element, depth+1)
		if err != nil {
			return n, err
		}
		n.Children = append(n.Children, child)
	}
	return n, nil
}

func hclLiteral(literal token.Token) (n Node, err error) {
	defer func() {
		if recover() != nil { // Value has no other way to refuse "\777" or a number of 30 digits
			err = invalidHCL(literal.Pos, "a string has a bad escape, or a number is malformed or too large")
		}
	}()
	value := literal.Value()
	if text, ok := value.(string); ok {
		if !utf8.ValidString(text) {
			return n, invalidHCL(literal.Pos, "a string's escapes do not spell UTF-8")
		}
		return Node{Kind: String, Line: literal.Pos.Line, Text: text}, nil
	}
	text, err := json.Marshal(value)
	if err != nil {
		return n, invalidHCL(literal.Pos, err.Error())
	}
	n = Node{Kind: Number, Line: literal.Pos.Line, Text: string(text)}
	if literal.Type == token.BOOL {
		n.Kind = Bool
	}
	return n, nil
}
