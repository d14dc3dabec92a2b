package filter

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/hashicorp/go-bexpr/grammar"
)

// variable is the item itself, which comes first and has no name, or one that `any` or `all` binds.
type variable struct {
	name string
	kind reflect.Type
}

// A condition is an expression, compiled. It takes the value of each variable.
type condition func(values []reflect.Value) bool

// compiler turns the parsed groups of one filter into conditions.
type compiler struct {
	groups map[string]grammar.Expression // by number, until they are used
}

func (c compiler) compile(expression grammar.Expression, scope []variable) (condition, error) {
	switch e := expression.(type) {
	case *grammar.UnaryExpression:
		operand, err := c.compile(e.Operand, scope)
		return func(values []reflect.Value) bool { return !operand(values) }, err
	case *grammar.BinaryExpression:
		left, err := c.compile(e.Left, scope)
		if err != nil {
			return nil, err
		}
		right, err := c.compile(e.Right, scope)
		if e.Operator == grammar.BinaryOpAnd {
			return func(values []reflect.Value) bool { return left(values) && right(values) }, err
		}
		return func(values []reflect.Value) bool { return left(values) || right(values) }, err
	case *grammar.MatchExpression:
		if group := c.groups[e.Selector.String()]; group != nil {
			delete(c.groups, e.Selector.String())
			return c.compile(group, scope)
		}
		matches, err := compileMatch(e, scope)
		return matches, inSelector(e.Selector, err)
	case *grammar.CollectionExpression:
		return c.compileCollection(e, scope)
	default:
		return nil, errors.New("this kind of expression is not supported")
	}
}

func inSelector(selector grammar.Selector, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("selector %.80q: %w", selector, err)
}

// origin finds the variable that a path starts from, and the rest of the path.
func origin(path []string, scope []variable) (int, []string) {
	for i, v := range slices.Backward(scope) {
		if v.name != "" && len(path) > 0 && v.name == path[0] {
			return i, path[1:]
		}
	}
	return 0, path
}

func compileMatch(match *grammar.MatchExpression, scope []variable) (condition, error) {
	from, path := origin(match.Selector.Path, scope)
	reach, kind, err := compilePath(path, scope[from].kind, match.Operator.NotPresentDisposition())
	if err != nil {
		return nil, err
	}
	matches, err := compileOperator(match.Operator, match.Value, kind)
	return func(values []reflect.Value) bool { return reach(values[from], matches) }, err
}

func (c compiler) compileCollection(e *grammar.CollectionExpression, scope []variable) (condition, error) {
	from, path := origin(e.Selector.Path, scope)
	if from != len(scope)-1 {
		// Otherwise each level would multiply the work by the length of a list.
		return nil, inSelector(e.Selector, errors.New("within any or all, another must go through the element that the first has named"))
	}
	reach, kind, err := compilePath(path, scope[from].kind, false)
	if err != nil {
		return nil, inSelector(e.Selector, err)
	}
	key, element := variable{name: e.NameBinding.Index}, variable{name: e.NameBinding.Value}
	switch kind.Kind() {
	case reflect.Slice:
		key.kind, element.name = reflect.TypeFor[int](), cmp.Or(element.name, e.NameBinding.Default)
	case reflect.Map:
		key.kind, key.name = kind.Key(), cmp.Or(key.name, e.NameBinding.Default)
	default:
		return nil, inSelector(e.Selector, errors.New("any and all need a list or a map"))
	}
	element.kind = kind.Elem()
	inner, err := c.compile(e.Inner, append(slices.Clip(scope), key, element))

	// One element decides: for any, one that matches, and for all, one that does not.
	decisive := e.Op == grammar.CollectionOpAny
	return func(values []reflect.Value) bool {
		return decisive == reach(values[from], func(collection reflect.Value) bool {
			for key, element := range collection.Seq2() {
				if inner(append(values, key, element)) == decisive {
					return true
				}
			}
			return false
		})
	}, err
}
