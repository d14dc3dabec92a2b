package api_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/muster-registry/muster/api"
)

func TestDurationReadsTextAndNanoseconds(t *testing.T) {
	for input, want := range map[string]time.Duration{
		`"10s"`: 10 * time.Second, `"1h30m"`: 90 * time.Minute, `1500000000`: 1500 * time.Millisecond, `""`: 0, `null`: 0,
	} {
		var got api.Duration
		if err := json.Unmarshal([]byte(input), &got); err != nil || time.Duration(got) != want {
			t.Errorf("%s gave %v, %v; want %v", input, got, err, want)
		}
	}
	for _, input := range []string{`"soon"`, `"10"`, `1.5`, `true`, `[]`} {
		var got api.Duration
		if err := json.Unmarshal([]byte(input), &got); err == nil || !strings.Contains(err.Error(), "duration") {
			t.Errorf("%s gave %v, %v; want an error", input, got, err)
		}
	}
}

func TestShapes(t *testing.T) {
	check := api.HealthCheck{CheckID: "c", ServiceTags: []string{}}
	beating := check
	beating.ExpiresAt = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, test := range []struct {
		name       string
		value      any
		has, lacks []string
	}{
		{"a check", check, []string{`"ServiceTags":[]`, `"Definition":{}`, `"CreateIndex":0`}, []string{"ExpiresAt", "LastHeartbeat", "Namespace"}},
		{"a TTL check on its agent", beating, []string{`"ExpiresAt":"2030-01-02T03:04:05Z"`}, nil},
		{"a definition", api.CheckDefinition{TCP: "a:1", Interval: api.Duration(90 * time.Minute)}, []string{`{"Interval":"1h30m0s","TCP":"a:1"}`}, nil},
		{"a service", api.AgentService{}, []string{`"Meta":null`, `"Port":0`}, []string{"TaggedAddresses", "Index", "Kind", "Proxy"}},
		{"local health", api.LocalHealth{Checks: []api.HealthCheck{check}}, []string{`"ServiceTags":null`, `"Interval":"0s"`, `"Header":null`}, []string{`"Definition":{}`}},
		{"local health with no checks", api.LocalHealth{Checks: []api.HealthCheck{}}, []string{`"Checks":[]`}, nil},
		{"local health of nothing", api.LocalHealth{AggregatedStatus: "critical"}, []string{`{"AggregatedStatus":"critical","Service":null,"Checks":null}`}, nil},
		{"a token", api.ACLToken{}, []string{`"Local":false`}, []string{"Policies", "Expiration"}},
		{"a registration", api.ServiceRegistration{Name: "web"}, []string{`{"Name":"web"}`}, nil},
	} {
		encoded, err := json.Marshal(test.value)
		if err != nil {
			t.Fatalf("%s: %v", test.name, err)
		}
		for _, part := range test.has {
			if !strings.Contains(string(encoded), part) {
				t.Errorf("%s lacks %s: %s", test.name, part, encoded)
			}
		}
		for _, part := range test.lacks {
			if strings.Contains(string(encoded), part) {
				t.Errorf("%s has %s: %s", test.name, part, encoded)
			}
		}
	}
}
