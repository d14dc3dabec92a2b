package httpapi

import (
	"net/http"
	"slices"
	"strings"
)

// maxFixedSegments is above the number that any route has before its variable.
const maxFixedSegments = 8

// withSingleSlashes mends a path that was joined from parts which each brought a slash, such as //v1/agent/self.
// It stops as soon as a route fits, since an ID may hold several slashes in a row.
func withSingleSlashes(r *http.Request) *http.Request {
	path := r.URL.Path
	for range maxFixedSegments {
		before, after, doubled := strings.Cut(path, "//")
		if !doubled || isRoute(path) {
			break
		}
		path = before + "/" + strings.TrimLeft(after, "/")
	}
	if path == r.URL.Path {
		return r
	}
	mended, target := *r, *r.URL
	target.Path, target.RawPath = path, ""
	mended.URL = &target
	return &mended
}

func isRoute(path string) bool {
	return slices.ContainsFunc(routes, func(r route) bool {
		_, fits := parsePattern(r.path).cut(path)
		return fits
	})
}
