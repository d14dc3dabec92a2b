package document_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster-registry/muster/internal/document"
)

type probe struct {
	TTL           time.Duration
	Args          []string `alias:"script_args,argv"`
	TLSSkipVerify bool
}

type owner struct{ Team string }

type sample struct {
	owner
	Name              string
	Port              uint16
	Offset            int8
	Share             float64
	EnableTagOverride bool
	Addr              netip.Addr `json:"bind_addr,omitempty"`
	Since             time.Time
	Tags              []string
	Meta              map[string]string
	Check             *probe
	Checks            []probe
	Named             map[string]probe
	Raw               json.RawMessage
	Hidden            string `json:"-"`
}

func decode(text string) (sample, error) {
	var s sample
	root, err := document.Parse([]byte(text))
	if err != nil {
		return s, err
	}
	err = root.Decode(&s)
	return s, err
}

var equating = []cmp.Option{cmp.AllowUnexported(sample{}), cmpopts.EquateComparable(netip.Addr{})}

var readable = []struct {
	name, text string
	want       sample
}{
	{"empty HCL", "# nothing\n", sample{}},
	{"keys in any spelling", `{"NAME": "a", "enable_tag_override": true, "BindAddr": "::1", "team": "x"}`,
		sample{Name: "a", EnableTagOverride: true, Addr: netip.IPv6Loopback(), owner: owner{"x"}}},
	{"map keys stay", `meta { Enable_Tag = "a", "enable tag" = "b", enabletag = "c" }`,
		sample{Meta: map[string]string{"Enable_Tag": "a", "enable tag": "b", "enabletag": "c"}}},
	{"null is unset", `{"name": null, "Name": "a", "check": null, "tags": [null], "meta": {"a": null}}`,
		sample{Name: "a", Tags: []string{}, Meta: map[string]string{}}},
	{"an alias", `check { script_args = ["a"] }`, sample{Check: &probe{Args: []string{"a"}}}},
	{"numbers", "port = 0x50\noffset = -010\nshare = .5", sample{Port: 80, Offset: -8, Share: 0.5}},
	{"a repeated block merges", "check { ttl = \"1s\" }\ncheck { tls_skip_verify = true }",
		sample{Check: &probe{TTL: time.Second, TLSSkipVerify: true}}},
	{"a repeated block appends", `checks { ttl = "1s" } checks = [{ ttl = "2s" }, { ttl = "3s" }]`,
		sample{Checks: []probe{{TTL: time.Second}, {TTL: 2 * time.Second}, {TTL: 3 * time.Second}}}},
	{"list-wrapped blocks", `{"check": [{"ttl": "1s"}], "meta": [{"a": "1"}, {"b": "2"}]}`,
		sample{Check: &probe{TTL: time.Second}, Meta: map[string]string{"a": "1", "b": "2"}}},
	{"labels", `named "a b" { ttl = "1s" } named c {}`, sample{Named: map[string]probe{"a b": {TTL: time.Second}, "c": {}}}},
	{"the same value twice", `{"name": "a", "Name": "a", "tags": ["x"], "tags": ["x"]}`, sample{Name: "a", Tags: []string{"x"}}},
	{"JSON escapes", `{"n\u0061me": "a\/b \"\\ \ud83d\ude42 größe"}`, sample{Name: `a/b "\ 🙂 größe`}},
	{"a mark and CRLF in JSON", "\uFEFF\r\n{\r\n\"name\": \"a\"\r\n}\r\n", sample{Name: "a"}},
	{"a mark and CRLF in a heredoc", "\uFEFFname = <<EOF\r\na\r\nb\r\nEOF\r\n", sample{Name: "a\nb\n"}},
	{"a heredoc that ends the file", "name = <<EOF\na\nEOF", sample{Name: "a\n"}},
	{"a shell variable", `name = "echo ${HOME}"`, sample{Name: "echo ${HOME}"}},
	{"types that read themselves", `since = "2020-01-02T03:04:05Z", raw { a = [1, true, "x", []] }`,
		sample{Since: time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC), Raw: json.RawMessage(`{"a":[1,true,"x",[]]}`)}},
}

func TestDecode(t *testing.T) {
	for _, c := range readable {
		t.Run(c.name, func(t *testing.T) {
			got, err := decode(c.text)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, got, equating...); diff != "" {
				t.Error(diff)
			}
		})
	}
}

var faulty = []struct{ text, want string }{
	{"{\n\"Prot\": 80}", `line 2: unknown key "Prot"; the nearest known key is "Port"`},
	{"checks = [{},\n{ tls_skip_verfy = true }]", `line 2: checks[1]: unknown key "tls_skip_verfy"; the nearest known key is "tls_skip_verify"`},
	{`{"hidden": "x"}`, `unknown key "hidden"`},
	{`{"typo": null}`, `unknown key "typo"`},
	{`{"port": "80"}`, "port: expected a number, found a string"},
	{`{"port": 65536}`, "port: expected a whole number from 0 to 65535"},
	{`{"offset": 1.5}`, "offset: expected a whole number"},
	{`{"offset": 128}`, "offset: the number is out of range"},
	{`{"share": 1e999}`, "share: the number is out of range"},
	{`{"tags": "a"}`, "tags: expected a list, found a string"},
	{`{"tags": {}}`, "tags: expected a list, found an object"},
	{`{"check": ["a"]}`, "check: expected an object, found a string"},
	{`{"meta": {"a\nb": 1}}`, `meta["a\nb"]: expected a string, found a number`},
	{`check { ttl = 10 }`, "check.ttl: expected a duration with its unit"},
	{`bind_addr = "nope"`, "bind_addr: ParseAddr"},
	{"name = \"a\"\nNAME = \"b\"", `line 2: NAME: already set to another value by "name" on line 1`},
	{`{"meta": {"a": "1", "a": "2"}}`, "meta.a: already set"},
	{"check { args = [\"a\"] }\ncheck { argv = [\"b\"] }", `line 2: check.argv: already set to another value by "args"`},
	{"{\n\"name\": \"a\"", "line 2: invalid JSON: unexpected end"},
	{"{\"name\": \"a\",\n,}", "line 2: invalid JSON"},
	{`{} {}`, "invalid JSON"},
	{"port = 1\nname = # to do\n", `line 2: invalid HCL: expected a value after "="`},
	{`check { ttl = } }`, `expected a value after "="`},
	{`check { args = ["a" } }`, `"}" has no opening bracket`},
	{"\ncheck {\n", `line 2: invalid HCL: "{" is never closed`},
	{"# saved on an old Mac\rname = \"a\"\r", "line 1: invalid HCL: a line ends in CR alone"},
	{"name = <<EOF \na\nEOF\n", "not even a space"},
	{"\nname", "line 2: invalid HCL"},
	{"\nname = \"\\777\"", "line 2: invalid HCL: a string has a bad escape"},
	{"port = 99999999999999999999999", "too large"},
	{`name = "\xff"`, "do not spell UTF-8"},
	{"name = \"a\"\x00port = 1", "null character"},
	{"{\n\"name\": \"gr\xf6\xdfe\"}", "line 2: the text is not UTF-8"},
	{"\xff\xfe{\x00}\x00", "line 1: the text is not UTF-8"},
	{"tags = " + strings.Repeat("[", 100_000), "nest more than 32 deep"},
	{strings.Repeat("a ", 100) + "{}", "nest more than 32 deep"},
	{`{"raw": ` + strings.Repeat("[", 32) + strings.Repeat("]", 32) + "}", "nest more than 32 deep"},
}

func TestFaults(t *testing.T) {
	for _, c := range faulty {
		if _, err := decode(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestErrorsKeepSecrets(t *testing.T) {
	for _, text := range []string{
		`name = hunter2`, `port = "hunter2"`, `name = "x", name = "hunter2"`, `name = "hunter2\777"`,
		`{"tags": "hunter2"}`, `check { ttl = "hunter2" }`, `name = "hunter2`, `name "hunter2"`,
	} {
		if _, err := decode(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want an error without the value", text, err)
		}
	}
}

func TestDecodeJSONTakesOnlyABoundedObject(t *testing.T) {
	for body, want := range map[string]string{
		"":         "expected a JSON object, found nothing",
		"[]":       "expected an object, found a list",
		"null":     "expected an object, found null",
		"Name=web": "invalid JSON",
		`{"checks": [` + strings.Repeat("{},", document.MaxRequestValues) + "{}]}": "more than 20000 values",
	} {
		if err := document.DecodeJSON([]byte(body), new(sample)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %s", body, err, want)
		}
	}
}

func TestDecodingInTurnMerges(t *testing.T) {
	var got sample
	for _, body := range []string{
		`{"name": "a", "port": 1, "tags": ["x"], "meta": {"a": "1", "b": "1"}, "check": {"ttl": "1s"}}`,
		`{"name": "b", "tags": ["y"], "meta": {"b": "2"}, "check": {"tls_skip_verify": true}}`,
	} {
		if err := document.DecodeJSON([]byte(body), &got); err != nil {
			t.Fatal(err)
		}
	}
	want := sample{Name: "b", Port: 1, Tags: []string{"x", "y"}, Meta: map[string]string{"a": "1", "b": "2"},
		Check: &probe{TTL: time.Second, TLSSkipVerify: true}}
	if diff := cmp.Diff(want, got, equating...); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeExcept(t *testing.T) {
	try := func(text string) ([]document.Aside, error) {
		root, err := document.Parse([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return root.DecodeExcept(new(sample), []string{"dns_config", "checks.docker_id"})
	}
	aside, err := try("DNSConfig { a = 1 }\nchecks { dockerid = \"x\" }")
	if err != nil || len(aside) != 2 || aside[0].Path != "dns_config" || aside[1].Path != "checks.docker_id" || aside[1].Node.Line != 2 {
		t.Errorf("got %v, %v", aside, err)
	}
	if _, err := try(`dns_confg {}`); err == nil || !strings.Contains(err.Error(), `is "dns_config"`) {
		t.Errorf("a misspelt key: got %v", err)
	}
	if _, err := try(`docker_id = "x"`); err == nil {
		t.Error("a key was accepted outside its block")
	}
}

// FuzzParse holds that no text panics, that a fault is one short line, and that the tree agrees with encoding/json.
func FuzzParse(f *testing.F) {
	for _, c := range readable {
		f.Add(c.text)
	}
	for _, c := range faulty {
		f.Add(c.text[:min(len(c.text), 300)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := decode(text); err != nil {
			_, placed := errors.AsType[*document.Error](err)
			if message := err.Error(); !placed || strings.Contains(message, "\n") || len(message) > 2000 || !utf8.ValidString(message) {
				t.Fatalf("bad error %q", message)
			}
		}
		root, err := document.ParseJSON([]byte(text))
		var want, got any
		if err != nil || json.Unmarshal([]byte(text), &want) != nil {
			return
		}
		encoded, err := json.Marshal(root)
		if err != nil || json.Unmarshal(encoded, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("read as %s (%v)", encoded, err)
		}
	})
}

func TestALastCommaIsTakenWhereHCLIs(t *testing.T) {
	const text = `{"tags": ["a,]", "b\",}",], "port": 8.08e3,}`
	var got struct {
		Tags []string
		Port int
	}
	root, err := document.Parse([]byte(text))
	if err == nil {
		err = root.Decode(&got)
	}
	if err != nil || !slices.Equal(got.Tags, []string{"a,]", `b",}`}) || got.Port != 8080 {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := document.ParseJSON([]byte(text)); err == nil {
		t.Error("plain JSON took a last comma")
	}
}
