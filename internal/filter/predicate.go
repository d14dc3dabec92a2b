package filter

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/hashicorp/go-bexpr"
	"github.com/hashicorp/go-bexpr/grammar"
)

// A predicate is an operator with its operand, compiled for one type.
//
// bexpr parses filters but does not evaluate them. Its evaluator no longer has Consul's meaning, in which
// a selector that passes through a list matches if any element does, and it finds a misspelt field only
// when a record reaches it.
type predicate func(reflect.Value) bool

func not(p predicate) predicate { return func(v reflect.Value) bool { return !p(v) } }

func anyElement(matches predicate) predicate {
	return func(list reflect.Value) bool {
		for i := range list.Len() {
			if matches(list.Index(i)) {
				return true
			}
		}
		return false
	}
}

var negations = map[grammar.MatchOperator]grammar.MatchOperator{
	grammar.MatchNotEqual: grammar.MatchEqual, grammar.MatchNotIn: grammar.MatchIn, grammar.MatchNotContains: grammar.MatchContains,
	grammar.MatchIsNotEmpty: grammar.MatchIsEmpty, grammar.MatchNotMatches: grammar.MatchMatches, grammar.MatchIsNotNil: grammar.MatchIsNil,
}

func compileOperator(operator grammar.MatchOperator, operand *grammar.MatchValue, t reflect.Type) (predicate, error) {
	if positive, negated := negations[operator]; negated {
		matches, err := compileOperator(positive, operand, t)
		return not(matches), err
	}
	kind, contains := t.Kind(), operator == grammar.MatchIn || operator == grammar.MatchContains
	switch {
	case operator == grammar.MatchEqual:
		return compileEqual(operand.Raw, t)
	case operator == grammar.MatchIsEmpty && (kind == reflect.String || kind == reflect.Slice || kind == reflect.Map):
		return func(v reflect.Value) bool { return v.Len() == 0 }, nil
	case operator == grammar.MatchIsNil && kind == reflect.Pointer:
		return reflect.Value.IsNil, nil
	case operator == grammar.MatchMatches && kind == reflect.String:
		pattern, err := regexp.Compile(operand.Raw)
		return func(v reflect.Value) bool { return pattern.MatchString(v.String()) }, err
	case contains && kind == reflect.String:
		return func(v reflect.Value) bool { return strings.Contains(v.String(), operand.Raw) }, nil
	case contains && kind == reflect.Map:
		key := reflect.ValueOf(operand.Raw)
		return func(v reflect.Value) bool { return v.MapIndex(key).IsValid() }, nil
	case contains && kind == reflect.Slice:
		equal, err := compileEqual(operand.Raw, t.Elem())
		return anyElement(equal), err
	}
	return nil, fmt.Errorf("the operator %q does not apply to this field", strings.ToLower(operator.String()))
}

func compileEqual(text string, t reflect.Type) (predicate, error) {
	var coerce func(string) (any, error)
	var read func(reflect.Value) any
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return func(v reflect.Value) bool { return v.String() == text }, nil
	case t.Kind() == reflect.Bool:
		coerce, read = bexpr.CoerceBool, func(v reflect.Value) any { return v.Bool() }
	case zero.CanInt():
		coerce, read = bexpr.CoerceInt64, func(v reflect.Value) any { return v.Int() }
	case zero.CanUint():
		coerce, read = bexpr.CoerceUint64, func(v reflect.Value) any { return v.Uint() }
	default:
		return nil, errors.New(`a list or an object equals no value; select a field of it, or use "in"`)
	}
	wanted, err := coerce(text)
	if err != nil {
		return nil, fmt.Errorf("%.40q is not of this field's type, %s", text, t.Kind())
	}
	return func(v reflect.Value) bool { return read(v) == wanted }, nil
}
