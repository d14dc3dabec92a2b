package httpapi

import (
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"testing"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/errkind"
)

func FuzzReadParameters(f *testing.F) {
	f.Add("index=7&wait=1s&tag=a&node-meta=k:v&near=_agent&passing", "max-age=3, stale-if-error=9")
	f.Add("cached&note=100%;%zz%41&wait=99999999h", "max-age=99999999999999999999")
	f.Add("stale&consistent&index=-1", `,,="`)
	limits := config.Default().HTTP
	f.Fuzz(func(t *testing.T, raw, cacheControl string) {
		query, err := parseQuery(raw)
		if err == nil {
			// Whatever was understood means the same once it is written properly.
			if again, err := url.ParseQuery(query.Encode()); len(query) > 0 && (err != nil || !reflect.DeepEqual(again, query)) {
				t.Errorf("%q became %q, and then %q", raw, query, again)
			}
			_, err = parseSelection(query, withPassing|withTags|withNodeMeta|withNear, "node")
		}
		if err == nil {
			request, readErr := parseRead(query, http.Header{"Cache-Control": {cacheControl}}, &limits)
			if err = readErr; err == nil && (request.Wait < 0 || request.Wait > 2*limits.MaxQueryTime) {
				t.Errorf("%q waits for %v", raw, request.Wait)
			}
		}
		if err != nil && !errors.Is(err, errkind.ErrInvalid) {
			t.Errorf("got %v, want an ErrInvalid", err)
		}
	})
}
