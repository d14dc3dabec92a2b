package main

import (
	"fmt"
	"go/constant"
	goimporter "go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/internal/formattest"
)

const module = "github.com/muster-registry/muster/"

// promised are the packages that are meant for other programs. The rest may change freely.
var promised = []string{module + "api", module + "agent/agenttest", module + "agent", module + "agent/config"}

// goLines lists what the compiler exports of them.
func goLines(t *testing.T) (lines []string) {
	exports := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}, promised...)...) {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	compiled := goimporter.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for path := range exports {
		pkg, err := compiled.Import(path)
		formattest.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			if !token.IsExported(name) {
				continue
			}
			for _, line := range objectLines(pkg.Scope().Lookup(name)) {
				lines = append(lines, fmt.Sprintf("go %s.%s%s", strings.TrimPrefix(path, module), name, line))
			}
		}
	}
	return lines
}

// goList asks about Linux, so that the listing is the same on every machine.
func goList(t *testing.T, args ...string) []string {
	list := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	list.Env, list.Stderr = append(os.Environ(), "GOOS=linux"), os.Stderr
	output, err := list.Output()
	formattest.Must(t, err)
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
}

func objectLines(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		// A limit may be raised. The value of a word or of an enum is stored and sent.
		if named, ok := object.Type().(*types.Named); ok && named.Obj().Pkg() == object.Pkg() || object.Val().Kind() == constant.String {
			return []string{" const " + spell(object.Type()) + " = " + object.Val().ExactString()}
		}
		return []string{" const " + spell(object.Type())}
	case *types.Var:
		return []string{" var " + spell(object.Type())}
	case *types.TypeName:
		if object.IsAlias() {
			return []string{" = " + spell(types.Unalias(object.Type()))}
		}
		return typeLines(object.Type().(*types.Named))
	}
	return []string{" " + spell(object.Type())}
}

func typeLines(named *types.Named) (lines []string) {
	switch shape := named.Underlying().(type) {
	case *types.Struct:
		lines = append(fieldLines(shape), " struct")
		if types.Comparable(named) {
			lines = append(lines, " comparable")
		}
	case *types.Interface:
		lines = append(lines, " interface")
		// If others can implement it, one more method breaks them.
		if methods := slices.Collect(shape.Methods()); !slices.ContainsFunc(methods, func(m *types.Func) bool { return !m.Exported() }) {
			lines = append(lines, fmt.Sprintf(" has %d methods", len(methods)))
		}
	default:
		lines = append(lines, " type "+spell(shape))
	}
	onValue, onPointer := types.NewMethodSet(named), types.NewMethodSet(types.NewPointer(named))
	if onPointer.Lookup(nil, "ProtoReflect") != nil {
		return lines // a message's methods are generated from its fields
	}
	for _, method := range slices.Concat(slices.Collect(onValue.Methods()), slices.Collect(onPointer.Methods())) {
		if name, receiver := method.Obj().Name(), " method"; token.IsExported(name) {
			if onValue.Lookup(nil, name) == nil {
				receiver = " pointer method"
			}
			lines = append(lines, "."+name+receiver+strings.TrimPrefix(spell(method.Type()), "func"))
		}
	}
	return lines
}

func fieldLines(shape *types.Struct) (lines []string) {
	for i := range shape.NumFields() {
		field, tag := shape.Field(i), reflect.StructTag(shape.Tag(i))
		if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() && !field.Exported() {
			lines = append(lines, fieldLines(inner)...)
		}
		if !field.Exported() {
			continue
		}
		line := "." + field.Name() + " " + spell(field.Type())
		if name := tag.Get("json"); name != "" && tag.Get("protobuf") == "" {
			line += " json:" + name
		}
		lines = append(lines, line)
		for alias := range strings.FieldsSeq(strings.ReplaceAll(tag.Get("alias"), ",", " ")) {
			lines = append(lines, "."+field.Name()+" alias "+alias)
		}
	}
	return lines
}

// spell leaves out the names of a function's parameters, which no caller depends on.
func spell(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	join := func(tuple *types.Tuple, variadic bool) string {
		var parts []string
		for v := range tuple.Variables() {
			parts = append(parts, spell(v.Type()))
		}
		if last := len(parts) - 1; variadic {
			parts[last] = "..." + strings.TrimPrefix(parts[last], "[]")
		}
		return "(" + strings.Join(parts, ", ") + ")"
	}
	text := "func"
	for parameter := range signature.TypeParams().TypeParams() {
		text += "[" + spell(parameter) + " " + spell(parameter.Constraint()) + "]"
	}
	return text + join(signature.Params(), signature.Variadic()) + strings.TrimSuffix(" "+join(signature.Results(), false), " ()")
}
