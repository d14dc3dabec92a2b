// Package formattest holds what the tests of frozen formats share: fixtures, sweeps of damage, and recorded listings.
package formattest

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var write = flag.Bool("write-fixtures", false, "write the files that a set of fixtures lacks; none is ever replaced")

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Sets lists the directories testdata/v1, testdata/v2 and so on.
func Sets(t testing.TB) []string {
	t.Helper()
	sets, err := filepath.Glob(filepath.Join("testdata", "v*"))
	if err != nil || len(sets) == 0 {
		t.Fatalf("found no fixtures (%v)", err)
	}
	return sets
}

// Wanted reports whether the test should write the fixture at path: it was asked to, and there is none.
func Wanted(path string) bool {
	_, err := os.Stat(path)
	return *write && os.IsNotExist(err)
}

// Copy returns a copy of a directory, since opening a fixture may write to it.
func Copy(t testing.TB, dir string) string {
	t.Helper()
	copied := t.TempDir()
	Must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

// Paragraphs splits a text file at its blank lines.
func Paragraphs(t testing.TB, path string) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "\r\n", "\n")), "\n\n")
}

// Messages reads a file in protobuf's text format, with one message to a paragraph.
func Messages[M any, P interface {
	*M
	proto.Message
}](t testing.TB, path string) (messages []P) {
	t.Helper()
	for _, text := range Paragraphs(t, path) {
		message := P(new(M))
		Must(t, prototext.Unmarshal([]byte(text), message))
		messages = append(messages, message)
	}
	return messages
}

// Unused lists the fields and enum values that could occur in messages of these types, and occur in none.
func Unused(messages []proto.Message) (names []string) {
	used := map[protoreflect.FullName]bool{}
	for _, m := range messages {
		declare(used, m.ProtoReflect().Descriptor())
	}
	for _, m := range messages {
		mark(used, m.ProtoReflect())
	}
	for name, is := range used {
		if !is {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return names
}

func declare(used map[protoreflect.FullName]bool, message protoreflect.MessageDescriptor) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if _, seen := used[field.FullName()]; seen {
			continue
		}
		used[field.FullName()] = false
		if field.IsMap() {
			field = field.MapValue()
		}
		if field.Message() != nil {
			declare(used, field.Message())
		}
		for n := 1; field.Enum() != nil && n < field.Enum().Values().Len(); n++ {
			used[field.Enum().Values().Get(n).FullName()] = false
		}
	}
}

func mark(used map[protoreflect.FullName]bool, message protoreflect.Message) {
	for field, value := range message.Range {
		used[field.FullName()] = true
		values := []protoreflect.Value{value}
		for i := 0; field.IsList() && i < value.List().Len(); i++ {
			values = append(values, value.List().Get(i))
		}
		if field.IsMap() {
			for _, element := range value.Map().Range {
				values = append(values, element)
			}
		}
		for _, value := range values {
			switch value := value.Interface().(type) {
			case protoreflect.Message:
				mark(used, value)
			case protoreflect.EnumNumber:
				used[field.Enum().Values().ByNumber(value).FullName()] = true
			}
		}
	}
}
