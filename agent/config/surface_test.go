package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/internal/formattest"
)

// The keys of services and checks are the JSON names of api's types, which cmd/muster's listing has.
func TestSurfaceOnlyGrows(t *testing.T) {
	lines := slices.Concat(keyLines("", reflect.TypeFor[keys]()), keyLines("watches.", reflect.TypeFor[watchKeys]()))
	// A key that is accepted without effect may gain one, but may never become an error.
	for _, group := range unsupportedTable {
		for key := range strings.FieldsSeq(group.keys) {
			if !group.refused {
				lines = append(lines, key)
			}
		}
	}
	formattest.Listing(t, "testdata/surface.txt", lines)
}

func keyLines(prefix string, block reflect.Type) (lines []string) {
	for field := range block.Fields() {
		if field.Anonymous {
			lines = append(lines, keyLines(prefix, field.Type)...)
			continue
		}
		kind := field.Type
		if kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		for name := range strings.FieldsSeq(field.Tag.Get("json") + " " + strings.ReplaceAll(field.Tag.Get("alias"), ",", " ")) {
			lines = append(lines, prefix+name)
			switch own := kind.PkgPath() == reflect.TypeFor[keys]().PkgPath(); {
			case kind.Kind() == reflect.Struct && (own || kind.Name() == ""):
				lines = append(lines, keyLines(prefix+name+".", kind)...)
			case !own: // the name of one of this package's types is no promise
				lines = append(lines, prefix+name+" "+kind.String())
			}
		}
	}
	return lines
}
