package certs

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"
)

// backdate lets a machine whose clock is a little behind accept a new certificate.
const backdate = 5 * time.Minute

// Pair is a certificate and its private key, both in PEM.
type Pair struct{ Certificate, Key []byte }

// Subject is what a certificate vouches for.
type Subject struct {
	// Names must not be empty. The first is also the common name.
	Names     []string
	Addresses []net.IP
	Uses      []x509.ExtKeyUsage
}

// NewAuthority makes a self-signed authority. With domains, it can vouch for no host name outside them.
func NewAuthority(name string, domains []string, life time.Duration) (Pair, error) {
	pair, _, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: cmp.Or(name, "Muster Agent CA "+rand.Text())},
		IsCA:    true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		PermittedDNSDomains: domains, PermittedDNSDomainsCritical: len(domains) > 0,
	}, life, nil, nil)
	return pair, err
}

// Issue makes a certificate. It refuses to make one that would not verify against the authority.
func Issue(authority tls.Certificate, subject Subject, life time.Duration) (Pair, error) {
	pair, issued, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: subject.Names[0]}, DNSNames: subject.Names, IPAddresses: subject.Addresses,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: subject.Uses,
	}, life, authority.Leaf, authority.PrivateKey)
	if err != nil {
		return Pair{}, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)
	if _, err := issued.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: subject.Uses}); err != nil {
		return Pair{}, err
	}
	return pair, nil
}

// sign gives a template a new key. With no parent, that key signs it.
func sign(template *x509.Certificate, life time.Duration, parent *x509.Certificate, signer crypto.PrivateKey) (Pair, *x509.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, nil, err
	}
	if parent == nil {
		parent, signer = template, key
	}
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-backdate), time.Now().Add(life), true
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return Pair{}, nil, err
	}
	private, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return Pair{}, nil, err
	}
	parsed, err := x509.ParseCertificate(certificate)
	return Pair{
		Certificate: toPEM("CERTIFICATE", certificate), Key: toPEM("EC PRIVATE KEY", private),
	}, parsed, err
}
