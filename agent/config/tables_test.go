package config

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestPickAdvertise(t *testing.T) {
	for _, c := range []struct{ bind, own, want string }{
		{"0.0.0.0", "203.0.113.1 10.0.0.1 169.254.0.1 fd00::1 10.0.0.1", "10.0.0.1"},
		{"0.0.0.0", "100.64.0.1", "100.64.0.1"},
		{"0.0.0.0", "203.0.113.1", "no private IPv4 address"},
		{"0.0.0.0", "10.0.0.1 172.17.0.1", "several private IPv4 addresses [10.0.0.1 172.17.0.1]"},
		{"::", "10.0.0.1 fe80::1 fd00::1 2001:db8::1", "2001:db8::1"},
	} {
		var own []netip.Addr
		for _, text := range strings.Fields(c.own) {
			own = append(own, netip.MustParseAddr(text))
		}
		addr, err := pickAdvertise(netip.MustParseAddr(c.bind), own)
		if addr.String() != c.want && (err == nil || !strings.HasSuffix(err.Error(), c.want)) {
			t.Errorf("%s with %s: got %s, %v; want %s", c.bind, c.own, addr, err, c.want)
		}
	}
}

func TestEveryUnsupportedKeyWarnsOrIsRefused(t *testing.T) {
	for _, group := range unsupportedTable {
		for _, key := range strings.Fields(group.keys) {
			text := strings.ReplaceAll(key, ".", " { ") + ` = "on"` + strings.Repeat(" }", strings.Count(key, "."))
			_, warnings, err := Load(Flags{Dev: true, HCL: []string{text, text}})
			if group.refused && !strings.Contains(fmt.Sprint(err), key+" is not supported") ||
				!group.refused && (len(warnings) != 1 || !strings.HasPrefix(warnings[0].Message, key+" is ignored")) {
				t.Errorf("%s: got %v, %v", text, warnings, err)
			}
		}
	}
}

// Each flag must reach a key of its own type, whether or not the value given here is a valid one.
func TestEveryFlagSetsAKey(t *testing.T) {
	for i, flag := range new(Flags).All() {
		if flag.key == "" {
			continue
		}
		var flags Flags
		switch field := flags.All()[i].Field.(type) {
		case **string:
			*field = new("1s")
		case **bool:
			*field = new(true)
		case **int:
			*field = new(1)
		case *[]string:
			*field = []string{"::/0"}
		}
		before, after, err := flags.sources()
		sources := slices.Concat(before, after)
		if err != nil || len(sources) != 1 {
			t.Fatalf("-%s: got %v, %v", flag.Name, sources, err)
		}
		aside, err := sources[0].root.DecodeExcept(new(keys), unsupportedPaths())
		if err != nil || flag.Help != "" && len(aside) > 0 {
			t.Errorf("-%s: got %v, %v", flag.Name, aside, err)
		}
	}
}

func TestReferenceListsEveryFlagAndKey(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	names := slices.Clone(unsupportedPaths())
	for _, flag := range new(Flags).All() {
		names = append(names, "-"+flag.Name)
	}
	var addKeys func(reflect.Type)
	addKeys = func(block reflect.Type) {
		for field := range block.Fields() {
			if field.Type.Kind() == reflect.Struct {
				addKeys(field.Type)
			} else {
				names = append(names, field.Tag.Get("json"))
			}
		}
	}
	addKeys(reflect.TypeFor[keys]())
	addKeys(reflect.TypeFor[watchKeys]())
	for _, name := range names {
		if !strings.Contains(string(page), "`"+name+"`") && !strings.Contains(string(page), "."+name+"`") {
			t.Errorf("docs/configuration.md does not list %s", name)
		}
	}
}
