package config

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-registry/muster/internal/document"
)

func (b *builder) tls() {
	c, k := b.config, &b.keys
	c.ServerName = k.ServerName
	b.resolveTLS(&c.RPCTLS, "tls.internal_rpc", k.TLS.InternalRPC, k.VerifyIncomingRPC)
	b.resolveTLS(&c.HTTPSTLS, "tls.https", k.TLS.HTTPS, k.VerifyIncomingHTTPS)
	if k.TLS.HTTPS.VerifyServerHostname != nil {
		b.fail("tls.https", "verify_server_hostname applies to RPC only; move it to tls.internal_rpc")
	}
	c.HTTPSTLS.VerifyServerHostname = false
	b.autoEncrypt()
	c.RPCTLS.VerifyOutgoing = c.RPCTLS.VerifyOutgoing || c.RPCTLS.VerifyServerHostname || c.AutoEncrypt.TLS

	rpc, https := &c.RPCTLS, &c.HTTPSTLS
	b.requireTLS("tls.internal_rpc", rpc, rpc.VerifyOutgoing || c.Server && rpc.VerifyIncoming,
		c.Server && (rpc.VerifyIncoming || rpc.VerifyOutgoing))
	// Files that move every port name this one too, and Consul starts with them.
	if len(c.HTTPSAddrs) > 0 && len(c.HTTPAddrs) > 0 && https.CertFile == "" && !c.AutoEncrypt.TLS {
		b.warn("ports.https", "not opened, since there is no cert_file")
		c.HTTPSAddrs = nil
	}
	if len(c.HTTPSAddrs) > 0 {
		b.requireTLS("tls.https", https, https.VerifyIncoming, !c.AutoEncrypt.TLS)
	}
}

// resolveTLS layers the old top-level keys, tls.defaults and a listener's own block.
func (b *builder) resolveTLS(t *TLS, key string, own tlsBlock, oldVerifyIncoming *bool) {
	own.VerifyIncoming = cmp.Or(own.VerifyIncoming, oldVerifyIncoming)
	for _, block := range []tlsBlock{b.keys.tlsBlock, b.keys.TLS.Defaults, own} {
		set(&t.CAFile, block.CAFile)
		set(&t.CAPath, block.CAPath)
		set(&t.CertFile, block.CertFile)
		set(&t.KeyFile, block.KeyFile)
		set(&t.MinVersion, (*uint16)(block.MinVersion))
		set(&t.CipherSuites, (*[]uint16)(block.CipherSuites))
		set(&t.VerifyIncoming, block.VerifyIncoming)
		set(&t.VerifyOutgoing, block.VerifyOutgoing)
		set(&t.VerifyServerHostname, block.VerifyServerHostname)
	}
	if (t.CertFile == "") != (t.KeyFile == "") {
		b.fail(b.tlsKey(key), "cert_file and key_file go together; set both")
	}
}

func (b *builder) requireTLS(key string, t *TLS, needsCA, needsCert bool) {
	if needsCA && t.CAFile == "" && t.CAPath == "" {
		b.fail(b.tlsKey(key), "verifying certificates needs ca_file or ca_path")
	}
	if needsCert && t.CertFile == "" {
		b.fail(b.tlsKey(key), "listening with TLS needs cert_file and key_file")
	}
}

// tlsKey names the block to blame for a listener's settings: its own, unless only the defaults were written.
func (b *builder) tlsKey(own string) string {
	_, hasOwn := b.positions[document.FoldKey(own)]
	if _, hasDefaults := b.positions["tls.defaults"]; hasDefaults && !hasOwn {
		return "tls.defaults"
	}
	return own
}

type tlsVersion uint16

var tlsVersions = map[string]tlsVersion{
	"": tls.VersionTLS12, "tls_auto": tls.VersionTLS12,
	"tlsv1_0": tls.VersionTLS10, "tlsv1_1": tls.VersionTLS11, "tlsv1_2": tls.VersionTLS12, "tlsv1_3": tls.VersionTLS13,
	"tls10": tls.VersionTLS10, "tls11": tls.VersionTLS11, "tls12": tls.VersionTLS12, "tls13": tls.VersionTLS13,
}

func (v *tlsVersion) UnmarshalText(text []byte) error {
	version, ok := tlsVersions[strings.ToLower(string(text))]
	if !ok {
		return fmt.Errorf("%q is not TLSv1_0, TLSv1_1, TLSv1_2 or TLSv1_3", text)
	}
	*v = version
	return nil
}

// cipherSuites is written as names with commas between them.
type cipherSuites []uint16

func (s *cipherSuites) UnmarshalText(text []byte) error {
	*s = nil
	known := slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites())
	for _, name := range strings.Fields(strings.ReplaceAll(string(text), ",", " ")) {
		i := slices.IndexFunc(known, func(suite *tls.CipherSuite) bool {
			return suite.Name == name || strings.HasSuffix(name, "_POLY1305") && suite.Name == name+"_SHA256"
		})
		if i < 0 {
			return fmt.Errorf("%q is not a cipher suite's IANA name", name)
		}
		*s = append(*s, known[i].ID)
	}
	return nil
}
