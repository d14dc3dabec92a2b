package filter

import (
	"errors"
	"strings"
	"testing"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/errkind"
)

func fleet() []api.ServiceEntry {
	return []api.ServiceEntry{
		{
			Service: api.AgentService{
				ID: "a", Port: 1, Tags: []string{"v1", "/api"}, Meta: map[string]string{"env": "prod", "note": "(((((((", "path": "/a/~1b"},
				TaggedAddresses: map[string]api.ServiceAddress{"wan": {Port: 443}}, EnableTagOverride: true, ModifyIndex: 9,
				Locality: &api.Locality{Zone: "z1"},
			},
			Checks: []api.HealthCheck{{Status: "passing"}, {Status: "warning", ServiceTags: []string{"v1"}}},
		},
		{Service: api.AgentService{ID: "b", Port: 2, Tags: []string{"v2", "api"}, Meta: map[string]string{"env": "test"}}, Checks: []api.HealthCheck{{Status: "passing"}}},
		{Service: api.AgentService{ID: "c", Port: 3}},
	}
}

func nested(depth int) string {
	return strings.Repeat("Service.Port != 1 and (Service.Port == 9 or ", depth) + "Service.Port == 2" + strings.Repeat(")", depth)
}

var filters = map[string]string{
	` `:                                        "abc",
	`Service.Port == 2`:                        "b",
	`Service.ModifyIndex != 9`:                 "bc",
	`Service.EnableTagOverride == true`:        "a",
	`v1 in Service.Tags`:                       "a",
	`Service.Tags not contains "v1"`:           "bc",
	`Service.Tags is empty`:                    "c",
	`env not in Service.Meta`:                  "c",
	`Service.Meta["env"] != prod`:              "bc",
	`Service.Meta.env is not empty`:            "ab",
	`Service.Meta.env contains "es"`:           "b",
	`Service.Meta.env == ""`:                   "",
	"Service.Meta.env matches `^p`":            "a",
	`Service.Meta.note == "((((((("`:           "a",
	`Service.TaggedAddresses.wan.Port == 443`:  "a",
	`Checks.Status == warning`:                 "a",
	`Checks.Status != passing`:                 "a",
	`not Checks.Status == warning`:             "bc",
	`v1 in Checks.ServiceTags`:                 "a",
	`"/api" in Service.Tags`:                   "a",
	`Service.Meta.path == "/a/~1b"`:            "a",
	`not (Service.ID == a or Service.ID == b)`: "c",
	`any Checks as c { c.Status == warning }`:  "a",
	`all Checks as c { c.Status == passing }`:  "bc",
	`any Checks as c { (c.Status == warning) and (Service.Port == 1) }`: "a",
	`any Checks as c { any c.ServiceTags as tag { tag == v1 } }`:        "a",
	`any Service.Tags as i, tag { i == 1 and tag == api }`:              "b",
	`any Service.Meta as key { key == note }`:                           "a",
	`all Service.Meta as key, value { value != test }`:                  "ac",
	`Service.Locality.Zone == z1`:                                       "a",
	`Service.Locality.Zone != z1`:                                       "bc",
	`Service.Locality is nil`:                                           "bc",
	`Service.Connect.Native == false`:                                   "abc",
	`Service.Proxy.DestinationServiceName == web`:                       "",
	`Service.Kind != "connect-proxy"`:                                   "abc",
	nested(maxFilterDepth):                                              "b",
	strings.Repeat("Service.ID == x or ", 400) + "Service.ID == c":      "c",
}

func TestFilter(t *testing.T) {
	for filter, want := range filters {
		kept, err := Apply(fleet(), filter)
		got := ""
		for _, entry := range kept {
			got += entry.Service.ID
		}
		if err != nil || got != want {
			t.Errorf("%.80s: got %q, %v; want %q", filter, got, err, want)
		}
	}
}

func TestBadFilterIsRefusedWithNothingToMatch(t *testing.T) {
	for filter, words := range map[string]string{
		`Service.Port ==`:                                       "does not parse",
		`Service.Port == 1 or Nope == 1`:                        `no field "Nope"`,
		`Checks.ExpiresAt == 1`:                                 `no field "ExpiresAt"`,
		`Service.Meta.env.more == 1`:                            `no field "more"`,
		`Service.Port == many`:                                  "type",
		`Service.Tags == v1`:                                    `use "in"`,
		`Service.Port is empty`:                                 "does not apply",
		"Service.ID matches `(`":                                "regexp",
		`any Service.Port as p { p == 1 }`:                      "need a list or a map",
		`any Checks as a { any Checks as b { b.Status == x } }`: "must go through the element",
		`any Checks as c { c.Nope == x }`:                       `no field "Nope"`,
		nested(maxFilterDepth + 1):                              "deep",
		strings.Repeat("x", maxFilterBytes+1):                   "bytes long",
		`(Service.Port == 1`:                                    "open",
		`Service.Port == 1)`:                                    "closes",
		`()`:                                                    "does not parse",
		`(Service.Port == 1) or "/0" is empty`:                  "does not parse",
	} {
		_, err := Apply[api.ServiceEntry](nil, filter)
		if !errors.Is(err, errkind.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("%.80s: got %v, want an error that says %q", filter, err, words)
		}
	}
}

func FuzzFilter(f *testing.F) {
	for filter := range filters {
		f.Add(filter)
	}
	f.Fuzz(func(t *testing.T, filter string) {
		if _, err := Apply(fleet(), filter); err != nil && !errors.Is(err, errkind.ErrInvalid) {
			t.Errorf("got %v, want an ErrInvalid", err)
		}
	})
}

func BenchmarkLongestFilter(b *testing.B) {
	filter := strings.Repeat("(", maxFilterDepth) + strings.Repeat("ID==x and ", 800) + "ID==x" + strings.Repeat(")", maxFilterDepth)
	for b.Loop() {
		if _, err := Compile[api.Node](filter); err != nil {
			b.Fatal(err)
		}
	}
}
