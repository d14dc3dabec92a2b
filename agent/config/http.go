package config

import (
	"cmp"
	"io/fs"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// minOpenFiles is the fewest that leave every part a working share.
const minOpenFiles = 256

func (b *builder) listeners() {
	c, k := b.config, &b.keys
	httpPort, httpsPort := defaultHTTPPort, -1
	set(&httpPort, k.Ports.HTTP)
	set(&httpsPort, k.Ports.HTTPS)
	c.ClientAddr = k.ClientAddr
	c.HTTPAddrs = b.listenAddrs("http", k.Addresses.HTTP, httpPort)
	c.HTTPSAddrs = b.listenAddrs("https", k.Addresses.HTTPS, httpsPort)
	for _, addr := range c.HTTPSAddrs {
		if slices.Contains(c.HTTPAddrs, addr) {
			b.fail("ports.https", "HTTP also listens on %s; move one, or set ports.http = -1", addr)
		}
	}

	c.UnixSockets = UnixSockets{User: k.UnixSockets.User, Group: k.UnixSockets.Group}
	if text := k.UnixSockets.Mode; text != "" {
		mode, err := strconv.ParseUint(text, 8, 9)
		if err != nil || mode == 0 {
			b.fail("unix_sockets.mode", `%q is not a usable octal mode such as "0660"`, text)
		}
		c.UnixSockets.Mode = fs.FileMode(mode)
	}
}

// listenAddrs resolves addresses.http or addresses.https. A port of 0 or less turns the listener off.
func (b *builder) listenAddrs(scheme, given string, port int) []ListenAddr {
	if port > math.MaxUint16 {
		b.fail("ports."+scheme, "%d is above %d", port, math.MaxUint16)
	}
	key := "addresses." + scheme
	if given == "" {
		key, given = "client_addr", cmp.Or(b.keys.ClientAddr, loopback.String())
	}
	var addrs []ListenAddr
	for _, text := range b.expand(key, given) {
		var addr ListenAddr
		if path, ok := strings.CutPrefix(text, "unix://"); ok && path != "" {
			addr.Socket = path
		} else {
			addr.TCP = netip.AddrPortFrom(b.parseIP(key, text), uint16(port))
		}
		if port > 0 && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (b *builder) http() {
	h, k, given := &b.config.HTTP, &b.keys, &b.keys.HTTPConfig
	h.ResponseHeaders = given.ResponseHeaders
	for _, name := range slices.Sorted(maps.Keys(h.ResponseHeaders)) {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(h.ResponseHeaders[name]) {
			b.fail("http_config.response_headers", "the name or value of %q holds a character that HTTP forbids", name)
		}
	}
	h.BlockEndpoints = given.BlockEndpoints
	for _, prefix := range h.BlockEndpoints {
		if !strings.HasPrefix(prefix, "/") {
			b.fail("http_config.block_endpoints", `%q must start with a slash, as "/v1/acl" does`, prefix)
		}
	}
	h.AllowWriteFrom = b.networks("http_config.allow_write_http_from", given.AllowWriteHTTPFrom)
	b.allowedHosts()
	if given.MaxHeaderBytes > 0 {
		h.MaxHeaderBytes = given.MaxHeaderBytes
	}
	set(&h.ReadTimeout, given.ReadTimeout)
	h.ReadTimeout = max(h.ReadTimeout, 0)
	setAtLeast(b, "http_config.read_header_timeout", &h.ReadHeaderTimeout, given.ReadHeaderTimeout, time.Millisecond)
	setAtLeast(b, "http_config.idle_timeout", &h.IdleTimeout, given.IdleTimeout, time.Millisecond)
	setAtLeast(b, "default_query_time", &h.DefaultQueryTime, k.DefaultQueryTime, time.Millisecond)
	setAtLeast(b, "max_query_time", &h.MaxQueryTime, k.MaxQueryTime, time.Millisecond)
	h.DefaultQueryTime = min(h.DefaultQueryTime, h.MaxQueryTime)

	if enabled := cmp.Or(k.UIConfig.Enabled, k.UI); enabled != nil {
		b.config.DisableUI = !*enabled
	}

	l := &b.config.Limits
	set(&l.HTTPMaxConnsPerClient, k.Limits.HTTPMaxConnsPerClient)
	set(&l.RPCMaxConnsPerClient, k.Limits.RPCMaxConnsPerClient)
	l.HTTPMaxConnsPerClient, l.RPCMaxConnsPerClient = max(l.HTTPMaxConnsPerClient, 0), max(l.RPCMaxConnsPerClient, 0)
	setAtLeast(b, "limits.https_handshake_timeout", &l.HTTPSHandshakeTimeout, k.Limits.HTTPSHandshakeTimeout, time.Millisecond)
	setAtLeast(b, "limits.rpc_handshake_timeout", &l.RPCHandshakeTimeout, k.Limits.RPCHandshakeTimeout, time.Millisecond)
	if k.Limits.OpenFiles != 0 {
		setAtLeast(b, "limits.open_files", &l.OpenFiles, &k.Limits.OpenFiles, minOpenFiles)
	}
}
