// Package ui serves the web page. The page is static: it reads the HTTP API with its visitor's token.
package ui

import (
	"embed"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strings"
)

// Prefix is the path of the page and of its files.
const Prefix = "/ui/"

// policy lets the page run only its own files and talk only to its agent. Trusted Types, with no
// policy allowed, make the browser refuse any assignment that would turn text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed page/*.html page/*.css page/*.js page/*.svg
var files embed.FS

// Serve answers for the paths under Prefix, and sends any other to the page.
func Serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	name, under := strings.CutPrefix(r.URL.Path, Prefix)
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET,HEAD")
		http.Error(w, "the page can only be read; use GET", http.StatusMethodNotAllowed)
		return
	}
	if !under {
		header.Set("Location", "ui/") // relative, for a proxy that adds a prefix
		w.WriteHeader(http.StatusFound)
		return
	}
	if name == "" {
		name = "index.html"
	}
	content, err := fs.ReadFile(files, "page/"+name)
	if err != nil {
		http.Error(w, "the page has no such file; open "+Prefix, http.StatusNotFound)
		return
	}
	header.Set("Content-Type", mime.TypeByExtension(path.Ext(name)))
	header.Set("Content-Security-Policy", policy)
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache") // an upgrade must not leave old modules beside new ones
	_, _ = w.Write(content)                 // it fails only when the client has gone
}
