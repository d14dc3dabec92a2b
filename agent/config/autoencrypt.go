package config

import (
	"strings"
	"time"
)

const minCertTTL = 3 * time.Second

// autoEncrypt takes from the block what applies to this node's role, so that servers and clients can share a file.
func (b *builder) autoEncrypt() {
	c, a, given := b.config, &b.config.AutoEncrypt, &b.keys.AutoEncrypt
	a.AllowTLS, a.TLS = given.AllowTLS && c.Server, given.TLS && !c.Server
	setAtLeast(b, "auto_encrypt.cert_ttl", &a.CertTTL, given.CertTTL, minCertTTL)
	switch rpc := c.RPCTLS; {
	case a.AllowTLS && rpc.CertFile == "":
		b.fail("auto_encrypt.allow_tls", "the server needs a certificate of its own; set cert_file and key_file")
	case a.TLS && rpc.CAFile == "" && rpc.CAPath == "":
		b.fail("auto_encrypt.tls", "the agent's token would go to a server that it cannot verify; set ca_file")
	case given.TLS && !a.TLS && !a.AllowTLS:
		b.warn("auto_encrypt.tls", "has no effect on a server; allow_tls hands out certificates")
	case given.AllowTLS && !a.TLS && !a.AllowTLS && !b.partial:
		b.warn("auto_encrypt.allow_tls", "has no effect on a client; tls asks for a certificate")
	}
	for _, name := range given.DNSSAN {
		if !hostPattern.MatchString(strings.ToLower(name)) {
			b.fail("auto_encrypt.dns_san", "%.80q is not a host name", name)
		}
		a.Names = append(a.Names, name)
	}
	for _, entry := range given.IPSAN {
		for _, text := range b.expand("auto_encrypt.ip_san", entry) {
			a.Addresses = append(a.Addresses, b.parseIP("auto_encrypt.ip_san", text))
		}
	}
}
