package watch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/muster-registry/muster/api"
	"github.com/muster-registry/muster/internal/watch"
)

// agent answers requests with no socket, so that tests can run on a fake clock.
type agent func(*http.Request) (*http.Response, error)

func (a agent) RoundTrip(r *http.Request) (*http.Response, error) { return a(r) }

func (a agent) client(t *testing.T) *api.Client {
	t.Helper()
	client, err := api.New(api.Config{Transport: a})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func answer(index, body string) *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"X-Consul-Index": {index}}, Body: io.NopCloser(strings.NewReader(body)),
	}
}

func TestRunHandlesChangesAndOutlastsFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := []struct{ asks, index, body string }{
			{"", "5", `{"a":[]}`},
			{"5", "6", `{"a":[]}`}, // a new index alone is no change
			{"6", "", "refuse"},
			{"", "", "refuse"},
			{"", "7", `{"b":[]}`},
			{"7", "", "hang"},
			{"", "2", `{}`}, // a restored catalog has lower indexes
			{"2", "", "stop"},
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		client := agent(func(r *http.Request) (*http.Response, error) {
			step := steps[0]
			steps = steps[1:]
			if got := r.URL.Query().Get("index"); got != step.asks {
				t.Errorf("asked for index %q at the step %v", got, step)
			}
			switch step.body {
			case "refuse":
				return nil, errors.New("refused")
			case "stop":
				cancel()
				fallthrough
			case "hang":
				<-r.Context().Done()
				return nil, r.Context().Err()
			}
			return answer(step.index, step.body), nil
		}).client(t)

		var events []string
		err := watch.Plan{Type: watch.Services}.Run(ctx, client, func(_ context.Context, update watch.Update) error {
			events = append(events, fmt.Sprintf("%d %s", update.Index, update.JSON))
			if update.Index == 5 {
				return errors.New("handler: broke")
			}
			return nil
		}, func(err error) {
			events = append(events, err.Error()[strings.LastIndex(err.Error(), ": ")+2:])
		})
		want := []string{"5 {\"a\":[]}\n", "broke", "refused", "7 {\"b\":[]}\n", "context deadline exceeded", "2 {}\n"}
		if err != nil || !slices.Equal(events, want) {
			t.Errorf("got %q, %v\nwant %q", events, err, want)
		}
	})
}

func TestPlans(t *testing.T) {
	for want, plan := range map[string]watch.Plan{
		"/v1/health/service/web?passing=true&tag=a": {Type: watch.Service, Service: "web", Tags: []string{"a"}, PassingOnly: true},
		"/v1/catalog/nodes?dc=dc2&stale=true":       {Type: watch.Nodes, Datacenter: "dc2", Stale: true},
		"/v1/health/checks/web":                     {Type: watch.Checks, Service: "web"},
		"/v1/health/state/any":                      {Type: watch.Checks},
		"/v1/health/state/warning":                  {Type: watch.Checks, State: "warning"},
		`"event" is not a type`:                     {Type: "event"},
		"needs the name":                            {Type: watch.Service},
		"takes no service":                          {Type: watch.Nodes, Service: "web"},
		"takes tag":                                 {Type: watch.Checks, PassingOnly: true},
		"takes a state":                             {Type: watch.Nodes, State: "any"},
		"not both":                                  {Type: watch.Checks, Service: "web", State: "any"},
		"not a state":                               {Type: watch.Checks, State: "bad"},
	} {
		_, err := plan.Fetch(t.Context(), agent(func(r *http.Request) (*http.Response, error) {
			return nil, errors.New(r.URL.RequestURI())
		}).client(t))
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v gave %v, want %s", plan, err, want)
		}
	}
}

var update = watch.Update{Index: 7, JSON: []byte("[]\n")}

func TestShellHandler(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs a POSIX shell")
	}
	t.Setenv("SHELL", "/bin/sh")
	var out strings.Builder
	err := watch.Shell(`cat; echo $CONSUL_INDEX; exit 3`, &out, nil)(t.Context(), update)
	if out.String() != "[]\n7\n" || !strings.Contains(fmt.Sprint(err), "exit status 3") {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func TestHTTPHandler(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodPost || r.Header.Get("X-Consul-Index") != "7" || r.Header.Get("X-Team") != "a" || string(body) != "[]\n" {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	hook := watch.Webhook{URL: server.URL + "/hunter2", Header: map[string][]string{"x-team": {"a"}}, TLSSkipVerify: true}
	if err := watch.HTTP(hook)(t.Context(), update); err != nil {
		t.Error(err)
	}
	wrongMethod, verifying := hook, hook
	wrongMethod.Method, verifying.TLSSkipVerify = http.MethodPut, false
	for want, hook := range map[string]watch.Webhook{"status 400": wrongMethod, "certificate": verifying} {
		if got := fmt.Sprint(watch.HTTP(hook)(t.Context(), update)); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("got %s, want %q and no secret", got, want)
		}
	}
}
