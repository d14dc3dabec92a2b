package httpapi_test

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/muster-registry/muster/agent/agenttest"
	"github.com/muster-registry/muster/api"
)

func putRaw(t *testing.T, node *agenttest.Node, path, body string, want int) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, node.URL+"/v1/"+path, strings.NewReader(body))
	must(t, err)
	reply, err := http.DefaultClient.Do(request)
	must(t, err)
	defer reply.Body.Close()
	answer, err := io.ReadAll(reply.Body)
	must(t, err)
	if reply.StatusCode != want {
		t.Fatalf("%.60s: got %d %s, want %d", path, reply.StatusCode, answer, want)
	}
}

func TestBadNewsIsNeverRefusedForItsText(t *testing.T) {
	t.Parallel()
	node := agenttest.Start(t, agenttest.Options{}).Servers[0]
	const external = `{"Node":"outside","Address":"192.0.2.1","Service":{"Service":"NAME"},`
	for way, request := range map[string]struct{ path, body string }{
		"status-first": {"agent/check/update/service:NAME", `{"Status":"critical","Output":"TEXT"}`},
		"status-last":  {"agent/check/update/service:NAME", `{"Output":"TEXT","Status":"critical"}`},
		"note":         {"agent/check/fail/service:NAME?note=TEXT", ""},
		"maintenance":  {"agent/service/maintenance/NAME?reason=TEXT&enable=true", ""},
		"drain":        {"catalog/drain", `{"Reason":"TEXT","Service":"NAME","ServiceID":"NAME"}`},
		"check":        {"catalog/register", external + `"Check":{"Output":"TEXT","Name":"NAME","ServiceID":"NAME"}}`},
		"checks":       {"catalog/register", external + `"Checks":[{"Output":"TEXT","Name":"NAME","ServiceID":"NAME"}]}`},
	} {
		for fault, text := range map[string]string{"garbled": "down \xff\x1b\n\\ud800", "long": "down " + strings.Repeat("x", 600<<10)} {
			name := way + "-" + fault
			holds := func(wanted func(api.HealthCheck) bool) func() bool {
				return func() bool {
					checks, _, err := node.Client.Health().Checks(t.Context(), name, api.Query{})
					return err == nil && slices.ContainsFunc(checks, wanted)
				}
			}
			putRaw(t, node, "agent/service/register", `{"Name":"`+name+`","Check":{"TTL":"1h","Status":"passing"}}`, http.StatusOK)
			agenttest.Eventually(t, name+" is passing", holds(func(c api.HealthCheck) bool { return c.Status == api.StatusPassing }))

			path := strings.NewReplacer("NAME", name, "TEXT", url.QueryEscape(text)).Replace(request.path)
			body := strings.NewReplacer("NAME", name, "TEXT", text).Replace(request.body)
			putRaw(t, node, path, body, http.StatusOK)
			agenttest.Eventually(t, name+" is critical, with its text", holds(func(c api.HealthCheck) bool {
				return c.Status == api.StatusCritical && strings.Contains(c.Output+c.Notes, "down ")
			}))
		}
	}

	putRaw(t, node, "agent/check/update/%ff", `{"Status":"critical"}`, http.StatusBadRequest)
	putRaw(t, node, "agent/maintenance?enable=true&token=%ff", "", http.StatusBadRequest)
	putRaw(t, node, "catalog/drain", "{\"Node\":\"\xff\"}", http.StatusBadRequest)
	putRaw(t, node, "catalog/register", external+"\"NodeMeta\":{\"Output\":\"\xff\"}}", http.StatusBadRequest)
	putRaw(t, node, "catalog/register", external+strings.Repeat(" ", 512<<10)+`"ID":""}`, http.StatusRequestEntityTooLarge)
}
