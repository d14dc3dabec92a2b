package config

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/api"
)

// leaves lists the fields of a block that are not blocks themselves, by name.
func leaves(block reflect.Type, prefix string, at []int, into map[string][]int) map[string][]int {
	for field := range block.Fields() {
		index := slices.Concat(at, field.Index)
		if field.Type.Kind() == reflect.Struct && field.Type.PkgPath() == block.PkgPath() {
			leaves(field.Type, prefix+field.Name+".", index, into)
		} else {
			into[prefix+field.Name] = index
		}
	}
	return into
}

func alter(t *testing.T, field reflect.Value) {
	switch {
	case field.Kind() == reflect.Bool:
		field.SetBool(!field.Bool())
	case field.Kind() == reflect.String:
		field.SetString(field.String() + "x")
	case field.CanInt():
		field.SetInt(field.Int() + 1)
	case field.CanUint():
		field.SetUint(field.Uint() + 1)
	case field.CanFloat():
		field.SetFloat(field.Float() + 1)
	case field.Kind() == reflect.Slice:
		field.Set(reflect.Append(field, reflect.Zero(field.Type().Elem())))
	case field.Type() == reflect.TypeFor[map[string]string]():
		field.Set(reflect.ValueOf(map[string]string{"a": "b"}))
	case field.Type() == reflect.TypeFor[netip.Addr]():
		field.Set(reflect.ValueOf(netip.MustParseAddr("192.0.2.1")))
	case field.Type() == reflect.TypeFor[api.Locality]():
		alter(t, field.FieldByName("Zone"))
	default:
		t.Fatalf("teach this test to change a %s", field.Type())
	}
}

func TestEveryFieldIsReloadedOrNamed(t *testing.T) {
	known := append(keyLines("", reflect.TypeFor[keys]()), "-dev")
	for name, index := range leaves(reflect.TypeFor[Config](), "", nil, map[string][]int{}) {
		for _, acls := range []struct{ running, read bool }{{false, false}, {false, true}, {true, true}, {true, false}} {
			running, read := Default(), Default()
			running.ACL.Enabled, read.ACL.Enabled = acls.running, acls.read
			_, anyway := running.Reloaded(read)
			if name == "ACL.Enabled" {
				continue // the cases themselves change it
			}
			wanted := reflect.ValueOf(read).Elem().FieldByIndex(index)
			alter(t, wanted)

			next, named := running.Reloaded(read)
			taken := reflect.DeepEqual(reflect.ValueOf(next).Elem().FieldByIndex(index).Interface(), wanted.Interface())
			if taken == (len(named) > len(anyway)) {
				t.Errorf("%s with ACLs %+v: taken up is %v, and a restart is asked for %v; Reloaded must do exactly one", name, acls, taken, named)
			}
			for _, key := range named {
				if !slices.Contains(known, key) {
					t.Errorf("%s is named as %q, which is no key", name, key)
				}
			}
		}
	}
}

func TestARestartIsAskedOnlyForTheKeysThatWereEdited(t *testing.T) {
	load := func(text string) *Config {
		c, _, err := Load(Flags{HCL: []string{`node_name = "n", data_dir = "d", bind_addr = "192.0.2.1"`, text}})
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	for _, c := range []struct{ before, after, want string }{
		{`log_level = "info"`, `log_level = "debug"`, ""},
		{`log_json = false`, `bind_addr = "2001:db8::1"`, "bind_addr"},
		{`log_json = false`, `advertise_addr = "192.0.2.2"`, "advertise_addr"},
		{`log_json = false`, `advertise_addr_wan = "192.0.2.2"`, "advertise_addr_wan"},
		{`log_json = false`, `tagged_addresses { vpn = "192.0.2.2" }`, "tagged_addresses"},
		{`log_json = false`, `client_addr = "0.0.0.0"`, "client_addr"},
		{`log_json = false`, `addresses { http = "unix:///run/muster" }`, "addresses.http"},
		{`log_json = false`, `ports { http = 8600 }`, "ports.http"},
		{`log_json = false`, `ports { http = -1 }`, "ports.http"},
		{`log_json = false`, `server = true, bootstrap_expect = 3`, "bootstrap_expect server"},
		{`log_json = false`, `acl { enabled = true, default_policy = "deny" }`, ""},
		{`acl { enabled = true, default_policy = "deny" }`, `log_json = false`, "acl.default_policy acl.enabled"},
	} {
		if _, named := load(c.before).Reloaded(load(c.after)); strings.Join(named, " ") != c.want {
			t.Errorf("from %s to %s: got %v, want %s", c.before, c.after, named, c.want)
		}
	}
}

func TestEveryFieldShowsInTheRunningValues(t *testing.T) {
	for name, index := range leaves(reflect.TypeFor[Config](), "", nil, map[string][]int{}) {
		if name == "Services" || name == "Checks" || name == "Watches" {
			continue
		}
		changed := Default()
		alter(t, reflect.ValueOf(changed).Elem().FieldByIndex(index))
		if reflect.DeepEqual(changed.Running(), Default().Running()) {
			t.Errorf("a change to %s does not show", name)
		}
	}
	known := append(keyLines("", reflect.TypeFor[keys]()), "-dev", "locality.region", "locality.zone")
	for key := range Default().Running() {
		if !slices.Contains(known, key) {
			t.Errorf("%q is no key", key)
		}
	}
}

func TestRunningValuesHideSecrets(t *testing.T) {
	const secret = "hunter2hunter2hu"
	c := Default()
	c.Gossip.Key, c.RetryJoin = []byte(secret), []string{"exec=find-servers " + secret, "provider=aws secret_access_key=" + secret, "10.0.0.1"}
	for _, token := range reflect.ValueOf(&c.ACL.Tokens).Elem().Fields() {
		token.SetString(secret)
	}
	text, err := json.Marshal(c.Running())
	for _, form := range []string{secret, hex.EncodeToString(c.Gossip.Key), base64.StdEncoding.EncodeToString(c.Gossip.Key)} {
		if err != nil || strings.Contains(string(text), form) {
			t.Errorf("%s is in %s (%v)", form, text, err)
		}
	}
	if got, want := string(c.Running()["retry_join"]), `["exec=find-servers hidden","provider=aws hidden","10.0.0.1"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
