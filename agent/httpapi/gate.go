package httpapi

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-registry/muster/agent/config"
)

// gate refuses requests for where they come from or lead to, whatever their token.
type gate struct {
	blocked     []string
	writers     []netip.Prefix
	crossOrigin *http.CrossOriginProtection
	hosts       []string // besides addresses and localhost, the names that a browser may use over plain HTTP
	patterns    []string // and more of them, as http_config.allowed_hosts gives them
}

func newGate(cfg *config.Config) gate {
	g := gate{
		blocked: cfg.HTTP.BlockEndpoints, writers: cfg.HTTP.AllowWriteFrom, patterns: cfg.HTTP.AllowedHosts,
		crossOrigin: http.NewCrossOriginProtection(), hosts: []string{strings.ToLower(cfg.NodeName)},
	}
	for name, value := range cfg.HTTP.ResponseHeaders {
		// An origin that the operator names is trusted. "*" names none.
		if origin, err := url.Parse(value); err == nil && strings.EqualFold(name, "Access-Control-Allow-Origin") &&
			g.crossOrigin.AddTrustedOrigin(value) == nil {
			g.hosts = append(g.hosts, strings.ToLower(origin.Hostname()))
		}
	}
	return g
}

func (g *gate) admit(r *http.Request) error {
	for _, prefix := range g.blocked {
		if strings.HasPrefix(r.URL.Path, prefix) {
			return statusf(http.StatusForbidden, "this route is blocked by http_config.block_endpoints")
		}
	}
	switch {
	case !g.mayWrite(r):
		return statusf(http.StatusForbidden, "this address may only read; see http_config.allow_write_http_from")
	case g.crossOrigin.Check(r) != nil:
		return statusf(http.StatusForbidden, "a web page on another origin may change nothing; to trust one, name it as Access-Control-Allow-Origin in http_config.response_headers")
	case fromBrowser(r.Header) && g.rebound(r):
		return statusf(http.StatusForbidden, "a browser may not reach this agent under the name %.64q; use an IP address, or list the name in http_config.allowed_hosts", r.Host)
	}
	return nil
}

func (g *gate) mayWrite(r *http.Request) bool {
	if len(g.writers) == 0 || r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions {
		return true
	}
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		return true // the socket's permissions decide
	}
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && slices.ContainsFunc(g.writers, func(network netip.Prefix) bool {
		return network.Contains(from.Addr().Unmap().WithZone(""))
	})
}

// fromBrowser goes by headers that a page cannot remove. Over plain HTTP, its reads of its own origin
// carry neither Origin nor Sec-Fetch-*, but always Accept-Language. So do those of Node's fetch, which
// is told apart by a Sec-Fetch-Mode with no Sec-Fetch-Site.
func fromBrowser(h http.Header) bool {
	return h["Origin"] != nil || h["Sec-Fetch-Site"] != nil || h["Accept-Language"] != nil && h["Sec-Fetch-Mode"] == nil
}

// rebound reports whether a request reached the agent under a name that a stranger's DNS may have pointed there.
// A page from that name would count as the agent's own origin. Under TLS, the certificate rules that out.
func (g *gate) rebound(r *http.Request) bool {
	_, tcp := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if !tcp || r.TLS != nil {
		return false
	}
	host := strings.ToLower(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."))
	if _, err := netip.ParseAddr(host); err == nil {
		return false
	}
	matches := func(pattern string) bool {
		suffix, wildcard := strings.CutPrefix(pattern, "*")
		return host == pattern || wildcard && strings.HasSuffix(host, suffix)
	}
	meant := host == "localhost" || matches("*.localhost") || slices.Contains(g.hosts, host) || slices.ContainsFunc(g.patterns, matches)
	return !meant
}
