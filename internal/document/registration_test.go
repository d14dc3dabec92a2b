package document_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/document"
)

var serviceBody = []byte(`{"ID": "pay-7", "name": "pay", "Tags": ["eu", "canary"], "Port": 9443, "enable_tag_override": true,
	"Meta": {"git_sha": "4f2a"}, "tagged_addresses": {"wan": {"address": "192.0.2.7", "port": 443}}, "Proxy": null,
	"Checks": [{"ttl": "15s"}, {"ScriptArgs": ["true"], "Interval": 2000000000, "Timeout": ""}]}`)

func TestServiceRegistration(t *testing.T) {
	var got api.ServiceRegistration
	if err := document.DecodeJSON(serviceBody, &got); err != nil {
		t.Fatal(err)
	}
	want := api.ServiceRegistration{
		ID: "pay-7", Name: "pay", Tags: []string{"eu", "canary"}, Port: 9443, EnableTagOverride: true,
		Meta:            map[string]string{"git_sha": "4f2a"},
		TaggedAddresses: map[string]api.ServiceAddress{"wan": {Address: "192.0.2.7", Port: 443}},
		Checks: []api.CheckRegistration{
			{TTL: api.Duration(15 * time.Second)},
			{Args: []string{"true"}, Interval: api.Duration(2 * time.Second)},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestCatalogRegistration(t *testing.T) {
	var got api.CatalogRegistration
	err := document.DecodeJSON([]byte(`{"node": "rds", "node_meta": {"Zone": "b"}, "service": {"service": "db", "port": 5432},
		"check": {"check_id": "up", "Definition": {"TCP": "rds:5432", "Interval": "5s"}}}`), &got)
	if err != nil {
		t.Fatal(err)
	}
	if got.Node != "rds" || got.NodeMeta["Zone"] != "b" || got.Service.Port != 5432 || got.Check.CheckID != "up" ||
		got.Check.Definition.Interval != api.Duration(5*time.Second) {
		t.Errorf("got %+v", got)
	}
}

func BenchmarkDecodeJSON(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if err := document.DecodeJSON(serviceBody, new(api.ServiceRegistration)); err != nil {
			b.Fatal(err)
		}
	}
}
