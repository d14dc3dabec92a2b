// Package filter evaluates the expressions of ?filter= on the API's JSON shapes, and the selectors of binding rules on claims.
package filter

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"

	"github.com/muster-registry/muster/internal/errkind"
)

const (
	maxFilterBytes = 8 << 10
	maxFilterDepth = 32
	// maxFilterSteps stops the parser on input that the other limits did not foresee.
	maxFilterSteps = 1_000_000
)

// Apply drops, in place, the items that a filter does not match.
func Apply[T any](items []T, filter string) ([]T, error) {
	matches, err := Compile[T](filter)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(items, func(item T) bool { return !matches(item) }), nil
}

// Compile returns the test that a filter stands for. An empty one matches everything.
func Compile[T any](filter string) (func(T) bool, error) {
	if strings.TrimSpace(filter) == "" {
		return func(T) bool { return true }, nil
	}
	groups, err := split(filter)
	if err != nil {
		return nil, err
	}
	c := compiler{groups: map[string]grammar.Expression{}}
	var whole grammar.Expression
	for i, group := range groups {
		tree, err := grammar.Parse("", []byte(group), grammar.MaxExpressions(maxFilterSteps))
		if err != nil {
			_, problem, _ := strings.Cut(err.Error(), "): ") // the position before it is not in the caller's text
			return nil, errkind.Invalidf("filter does not parse: %.300s", problem)
		}
		whole = tree.(grammar.Expression)
		c.groups[strconv.Itoa(i)] = whole
	}
	delete(c.groups, strconv.Itoa(len(groups)-1))
	matches, err := c.compile(whole, []variable{{kind: reflect.TypeFor[T]()}})
	if err != nil {
		return nil, errkind.Invalidf("filter: %.300v", err)
	}
	return func(item T) bool { return matches([]reflect.Value{reflect.ValueOf(item)}) }, nil
}

// CheckLimits refuses a filter that is too long or too deep, at little cost.
func CheckLimits(filter string) error {
	_, err := split(filter)
	return err
}

// split cuts a filter into its bracketed groups, innermost first and the whole last. bexpr's parser
// does four times the work for each level of brackets, so it is given one group at a time.
//
// Group 3 appears in its parent as `"/3" is empty`. That is a JSON pointer to bexpr, which Consul's filters
// do not have. The caller's own strings have a leading slash escaped: "/api" would otherwise be read as "api".
func split(filter string) (groups []string, err error) {
	if len(filter) > maxFilterBytes {
		return nil, errkind.Invalidf("filter is %d bytes long; the limit is %d", len(filter), maxFilterBytes)
	}
	var text []byte
	var opened []int // where in text each open group starts
	var quote byte   // no string can hold its own delimiter, even after a backslash
	for _, char := range []byte(filter) {
		switch {
		case quote == '"' && char == '/' && text[len(text)-1] == '"':
			text = append(text, `\x2f`...)
			continue
		case quote != 0:
			if char == quote {
				quote = 0
			}
		case char == '"' || char == '`':
			quote = char
		case char == '(' && len(opened) == maxFilterDepth:
			return nil, errkind.Invalidf("filter nests brackets more than %d deep, which is the limit", maxFilterDepth)
		case char == '(':
			opened = append(opened, len(text))
			continue
		case char == ')' && len(opened) == 0:
			return nil, errkind.Invalidf("filter closes a bracket that it did not open")
		case char == ')':
			start := opened[len(opened)-1]
			opened, groups = opened[:len(opened)-1], append(groups, string(text[start:]))
			text = fmt.Appendf(text[:start], ` "/%d" is empty `, len(groups)-1)
			continue
		}
		text = append(text, char)
	}
	if quote != 0 || len(opened) > 0 {
		return nil, errkind.Invalidf("filter leaves a bracket or a quotation open")
	}
	return append(groups, string(text)), nil
}
