package convert_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/muster-registry/muster/agent/convert"
	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/version"
	"github.com/muster-registry/muster/localstate"
)

var render = convert.Renderer{Datacenter: "dc1", NodeName: "own", Index: func(i uint64) uint64 { return i * 10 }}

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	into := new(T)
	if err := document.DecodeJSON([]byte(text), into); err != nil {
		t.Fatal(err)
	}
	return into
}

func service(t *testing.T, text string, source convert.Source) localstate.Service {
	t.Helper()
	s, err := convert.Service(parse[api.ServiceRegistration](t, text), source)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func same(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func refused(t *testing.T, input string, err error, words string) {
	t.Helper()
	if !errors.Is(err, errkind.ErrInvalid) || !strings.Contains(err.Error(), words) {
		t.Errorf("%.100s: got %v, want an ErrInvalid that says %q", input, err, words)
	}
}

func TestServiceDefaults(t *testing.T) {
	got := service(t, `{"name": "web", "port": 80, "address": "::1", "tagged_addresses": {"wan_ipv6": {"address": "::2", "port": 443}},
		"check": {}, "connect": {"native": false}, "proxy": {"Mode": "", "Expose": {}}, "namespace": "default"}`, convert.Source{})
	same(t, &pb.Service{
		Id: "web", Name: "web", Port: 80, Address: "::1", PassingWeight: 1, WarningWeight: 1,
		TaggedAddresses: map[string]*pb.ServiceAddress{"lan_ipv6": {Address: "::1", Port: 80}, "wan_ipv6": {Address: "::2", Port: 443}},
	}, got.Definition.Service)
	same(t, 0, len(got.Checks))
}

func TestChecksOfAServiceAreNumbered(t *testing.T) {
	for checks, want := range map[string][]string{
		`"Checks": [{"TTL": "1s"}]`:                                                            {"service:w/Service 'web' check"},
		`"Check": {"TTL": "1s", "Name": "a"}, "Checks": [{"TTL": 5e9}]`:                        {"service:w:1/a", "service:w:2/Service 'web' check"},
		`"Checks": [{"TTL": "1s", "CheckID": "own", "Name": "a"}, {"TTL": "1s", "Name": "b"}]`: {"own/a", "service:w:2/b"},
	} {
		var got []string
		for _, check := range service(t, `{"Name": "web", "ID": "w", `+checks+`}`, convert.Source{}).Checks {
			got = append(got, check.Definition.Id+"/"+check.Definition.Name)
		}
		same(t, want, got)
	}
}

func TestOwnTokenCountsOnlyInConfigFiles(t *testing.T) {
	for fromConfig, want := range map[bool][]string{false: {"given", "given", "given"}, true: {"service's", "service's", "check's"}} {
		s := service(t, `{"Name": "web", "Token": "service's", "Checks": [{"TTL": "1s"}, {"TTL": "1s", "Token": "check's"}]}`,
			convert.Source{Token: "given", FromConfig: fromConfig})
		same(t, want, []string{s.Definition.Token, s.Checks[0].Definition.Token, s.Checks[1].Definition.Token})
		same(t, fromConfig, s.Checks[1].Definition.FromConfig)
	}
}

func TestBadServicesAreRefusedByName(t *testing.T) {
	for fields, words := range map[string]string{
		`"Port": -1`:                          "Port",
		`"Port": 4294967376`:                  "Port",
		`"Weights": {}`:                       "Weights",
		`"Meta": {"consul-x": ""}`:            "reserved",
		`"Ports": [{"Name": "a", "Port": 1}]`: "exactly one Default",
		`"Port": 2, "Ports": [{"Name": "a", "Port": 1, "Default": true}]`:                "differs from the Default",
		`"Ports": [{"Name": "a", "Port": 1, "Default": true}, {"Name": "a", "Port": 2}]`: "twice",
		`"SocketPath": "/s", "Port": 1`:                                                  "SocketPath",
		`"Kind": "connect-proxy"`:                                                        "Kind",
		`"Connect": {"sidecar_service": {}}`:                                             "Connect",
		`"Connect": {"Native": true}`:                                                    "Connect",
		`"Proxy": {"LocalServicePort": 1}`:                                               "Proxy",
		`"Namespace": "team"`:                                                            "Namespace",
		`"Checks": [{"TTL": "1s"}, {}]`:                                                  `check "service:web:2"`,
		`"Check": {"TTL": "1s", "ServiceID": "x"}`:                                       `is for service "x"`,
	} {
		_, err := convert.Service(parse[api.ServiceRegistration](t, `{"Name": "web", `+fields+`}`), convert.Source{})
		refused(t, fields, err, words)
	}
}

func TestBadChecksAreRefusedByName(t *testing.T) {
	const probe = `"HTTP": "http://localhost", "Interval": "1s", `
	long := strings.Repeat("x", convert.MaxBodyBytes+1)
	for fields, words := range map[string]string{
		`"TTL": "0s"`:                               "needs a TTL above zero",
		`"TTL": "-1s"`:                              "must be positive",
		`"TTL": "87601h"`:                           "ten years",
		probe + `"AliasService": "db"`:              "HTTP and an alias",
		`"TTL": "1s", "Status": "fine"`:             "Status",
		`"TTL": "1s", "ID": "serfHealth"`:           "reserved",
		`"TCP": "localhost:1"`:                      "needs an Interval",
		`"TCP": "localhost", "Interval": "1s"`:      "TCP is not a valid address",
		`"Args": ["true"], "Interval": "1s"`:        "enable_script_checks",
		`"DockerContainerID": "c", "Args": ["x"]`:   "DockerContainerID",
		`"H2PING": "localhost:1"`:                   "H2PING",
		`"OSService": "s"`:                          "OSService",
		`"Script": "true"`:                          "Script",
		probe + `"TTL": "1s"`:                       "TTL and HTTP",
		probe + `"FailuresBeforeCritical": -1`:      "FailuresBeforeCritical",
		probe + `"Body": "` + long + `"`:            "Body is 65537 bytes",
		probe + `"Header": {"A": ["` + long + `"]}`: "Header is",
	} {
		_, err := convert.Check(parse[api.CheckRegistration](t, `{"Name": "c", `+fields+`}`), convert.Source{})
		refused(t, fields, err, words)
	}
	_, err := convert.Check(&api.CheckRegistration{Name: "c", AliasService: "\xff"}, convert.Source{})
	refused(t, "bytes that are not text", err, "UTF-8")
}

func TestProbeKeepsItsDefinition(t *testing.T) {
	got, err := convert.Check(parse[api.CheckRegistration](t, `{"name": "c", "grpc": "localhost:1/web", "grpc_use_tls": true,
		"interval": "2s", "status": "warning", "failures_before_critical": 3}`), convert.Source{})
	if err != nil {
		t.Fatal(err)
	}
	same(t, localstate.Check{Status: pb.Status_WARNING, Definition: &pb.LocalCheck{Id: "c", Name: "c", Definition: &pb.CheckDefinition{
		Type: pb.CheckType_GRPC, Target: "localhost:1/web", UseTls: true, Interval: int64(2 * time.Second), FailuresBeforeCritical: 3,
	}}}, got)
}

func TestExternalRegistrationReadsBackAsItWasWritten(t *testing.T) {
	given := parse[api.CatalogRegistration](t, `{"Node": "ext", "Address": "db.test", "Service": {"Service": "db", "Tags": ["a"]},
		"Checks": [{"Name": "ping", "Node": "EXT"}],
		"Check": {"Name": "up", "ServiceID": "db", "Status": "passing", "Definition": {"HTTP": "http://db.test", "Header": {"A": ["b"]}, "Interval": "5s"}}}`)
	r, err := convert.Registration(given)
	if err != nil {
		t.Fatal(err)
	}
	r.Node.ModifyIndex = 7
	got := render.ServiceEntry(&pb.Entry{Node: r.Node, Service: r.Service, Checks: r.Checks})
	same(t, api.Node{Node: "ext", Address: "db.test", Datacenter: "dc1", ModifyIndex: 70}, got.Node)
	same(t, api.AgentService{ID: "db", Service: "db", Tags: []string{"a"}, Weights: api.Weights{Passing: 1, Warning: 1}}, got.Service)
	same(t, api.HealthCheck{Node: "ext", CheckID: "ping", Name: "ping", Status: "critical", ServiceTags: []string{}}, got.Checks[0])
	same(t, given.Check.Definition, got.Checks[1].Definition)
	same(t, []string{"a"}, got.Checks[1].ServiceTags)

	given.Check.Node = "other"
	_, err = convert.Registration(given)
	refused(t, "a check of another node", err, `its Node is "other"`)
}

func TestEmptyValuesAreSpeltAsClientsExpect(t *testing.T) {
	record := &pb.Service{Id: "web", Name: "web"}
	for want, shape := range map[string]any{
		`"Tags":[],"Meta":null`: render.Service(record),
		`"Tags":[],"Meta":{}`:   render.LocalService(record),
		`"ServiceMeta":{}`:      render.CatalogService(&pb.Entry{Node: &pb.Node{}, Service: record}),
		`"Checks":[]`:           render.ServiceEntry(&pb.Entry{Node: &pb.Node{}, Service: record}),
	} {
		if got, err := json.Marshal(shape); err != nil || !strings.Contains(string(got), want) {
			t.Errorf("got %s, %v; want %s in it", got, err, want)
		}
	}
}

func TestTokenReadsBackAndItsHashCoversNoSecret(t *testing.T) {
	given := parse[api.ACLToken](t, `{"SecretID": "one", "Policies": [{"Name": "p"}], "Roles": [{"ID": "r"}], "ExpirationTime": "2100-01-02T03:04:05Z",
		"ServiceIdentities": [{"ServiceName": "web"}], "NodeIdentities": [{"NodeName": "n", "Datacenter": "dc1"}],
		"TemplatedPolicies": [{"TemplateName": "builtin/node", "TemplateVariables": {"Name": "n"}}]}`)
	record, err := convert.Token(given)
	if err != nil {
		t.Fatal(err)
	}
	got := render.Token(record)
	given.Hash = got.Hash
	same(t, *given, got)

	record.SecretId = "two"
	same(t, got.Hash, render.Token(record).Hash)
	if record.Description = "new"; slices.Equal(got.Hash, render.Token(record).Hash) {
		t.Error("the hash did not change with the description")
	}
}

func TestBadTokensAreRefusedByName(t *testing.T) {
	for text, words := range map[string]string{
		`{"Rules": "x"}`: "Rules",
		`{"NodeIdentities": [{"NodeName": "n"}]}`:    "Datacenter",
		`{"ExpirationTTL": "-1h"}`:                   "ExpirationTTL",
		`{"ExpirationTime": "1970-01-01T00:00:00Z"}`: "ExpirationTime",
		`{"ExpirationTime": "9999-01-01T00:00:00Z"}`: "ExpirationTime",
	} {
		_, err := convert.Token(parse[api.ACLToken](t, text))
		refused(t, text, err, words)
	}
}

func TestSpareFieldsOfACheckAreDropped(t *testing.T) {
	const second = int64(time.Second)
	for fields, want := range map[string]*pb.CheckDefinition{
		`"HTTP": "http://a", "TCP": "a:1", "Args": ["x"], "Script": "x", "Interval": "1s"`: {Type: pb.CheckType_HTTP, Target: "http://a", Interval: second},
		`"TCP": "a:1", "DockerContainerID": "c", "IntervalDuration": "1s"`:                 {Type: pb.CheckType_TCP, Target: "a:1", Interval: second},
		`"AliasService": "db", "Interval": "1s"`:                                           {Type: pb.CheckType_ALIAS, AliasService: "db"},
		`"TTL": 1000000000.0, "Interval": "1s"`:                                            {Type: pb.CheckType_TTL, Ttl: second},
	} {
		got, err := convert.Check(parse[api.CheckRegistration](t, `{"Name": "c", `+fields+`}`), convert.Source{})
		same(t, nil, err)
		same(t, want, got.Definition.GetDefinition())
	}
}

func TestANumberThatCannotBeNanosecondsIsRefused(t *testing.T) {
	for _, field := range []string{"TTL", "Interval", "Timeout", "DeregisterCriticalServiceAfter"} {
		for _, number := range []string{"1", "60", "30000", "60.0"} {
			err := document.DecodeJSON([]byte(`{"`+field+`": `+number+`}`), &api.CheckRegistration{})
			if err == nil || !strings.Contains(err.Error(), field) || !strings.Contains(err.Error(), "has no unit") {
				t.Errorf("%s of %s gave %v", field, number, err)
			}
		}
	}
}

func TestOnlyAnAgentsNodeHasConsulsMeta(t *testing.T) {
	same(t, map[string]string(nil), render.Node(&pb.Node{}).Meta)
	same(t, map[string]string{"consul-network-segment": "", "consul-version": version.ConsulAPI, "rack": "r1"},
		render.Node(&pb.Node{Holder: "agent", Meta: map[string]string{"rack": "r1"}}).Meta)
}
