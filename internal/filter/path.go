package filter

import (
	"fmt"
	"reflect"
	"strconv"
)

// A walk follows a path from a value, and reports whether anything that it leads to passes a test.
type walk func(from reflect.Value, test predicate) bool

// compilePath also gives the type that the path leads to. absent is the outcome for a key that a map lacks.
func compilePath(path []string, t reflect.Type, absent bool) (walk, reflect.Type, error) {
	if len(path) == 0 {
		return func(v reflect.Value, test predicate) bool { return test(v) }, t, nil
	}
	switch t.Kind() {
	case reflect.Pointer:
		rest, end, err := compilePath(path, t.Elem(), absent)
		zero := reflect.Zero(t.Elem())
		return func(v reflect.Value, test predicate) bool {
			if v.IsNil() {
				return rest(zero, test)
			}
			return rest(v.Elem(), test)
		}, end, err
	case reflect.Struct:
		if mesh, isMesh := meshFields[fieldOf{t, path[0]}]; isMesh {
			rest, end, err := compilePath(path[1:], mesh.Type(), absent)
			return func(_ reflect.Value, test predicate) bool { return rest(mesh, test) }, end, err
		}
		field, found := findField(t, path[0])
		if !found {
			break
		}
		rest, end, err := compilePath(path[1:], field.Type, absent)
		return func(v reflect.Value, test predicate) bool { return rest(v.FieldByIndex(field.Index), test) }, end, err
	case reflect.Map:
		key := reflect.ValueOf(path[0])
		rest, end, err := compilePath(path[1:], t.Elem(), absent)
		return func(v reflect.Value, test predicate) bool {
			if value := v.MapIndex(key); value.IsValid() {
				return rest(value, test)
			}
			return absent
		}, end, err
	case reflect.Slice:
		return compileThroughList(path, t.Elem(), absent)
	}
	return nil, nil, fmt.Errorf("there is no field %.64q; names are spelt as in the answer's JSON", path[0])
}

// compileThroughList goes on from the element that a number names, or else from every element.
func compileThroughList(path []string, element reflect.Type, absent bool) (walk, reflect.Type, error) {
	if index, err := strconv.Atoi(path[0]); err == nil && index >= 0 {
		rest, end, err := compilePath(path[1:], element, absent)
		return func(list reflect.Value, test predicate) bool {
			if index < list.Len() {
				return rest(list.Index(index), test)
			}
			return absent
		}, end, err
	}
	rest, end, err := compilePath(path, element, absent)
	return func(list reflect.Value, test predicate) bool {
		for i := range list.Len() {
			if rest(list.Index(i), test) {
				return true
			}
		}
		return false
	}, end, err
}

// findField goes by a field's bexpr tag, if it has one. The tag "-" hides it.
func findField(t reflect.Type, name string) (reflect.StructField, bool) {
	for _, field := range reflect.VisibleFields(t) {
		if tag := field.Tag.Get("bexpr"); tag == "" && field.Name == name || tag == name && tag != "-" {
			return field, true
		}
	}
	return reflect.StructField{}, false
}
