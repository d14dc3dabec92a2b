// Package jwttest is an issuer of JWTs, for tests of logins.
package jwttest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"testing"

	"github.com/go-jose/go-jose/v4"
)

// Algorithm is the one that an Issuer signs with.
const Algorithm = string(jose.ES256)

// Issuer has one key. As a handler, it serves that key as a JWKS.
type Issuer struct {
	t   testing.TB
	key jose.JSONWebKey
}

// New returns an Issuer with a key of its own.
func New(t testing.TB) *Issuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	return &Issuer{t, jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: Algorithm, Use: "sig"}}
}

// PublicKey is in PEM.
func (i *Issuer) PublicKey() string {
	der, err := x509.MarshalPKIXPublicKey(i.key.Public().Key)
	if err != nil {
		i.t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// Sign takes the claims in JSON.
func (i *Issuer) Sign(claims string) string {
	return Sign(i.t, jose.SigningKey{Algorithm: jose.ES256, Key: i.key}, claims)
}

// Sign makes a JWT with any key.
func Sign(t testing.TB, key jose.SigningKey, claims string) string {
	signer, err := jose.NewSigner(key, nil)
	if err != nil {
		t.Fatal(err)
	}
	signed, err := signer.Sign([]byte(claims))
	if err != nil {
		t.Fatal(err)
	}
	text, err := signed.CompactSerialize()
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{i.key.Public()}}); err != nil {
		i.t.Error(err)
	}
}
