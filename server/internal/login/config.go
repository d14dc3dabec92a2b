// Package login checks JWTs against auth methods, and works out what their binding rules grant. It stores nothing.
package login

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"google.golang.org/protobuf/proto"

	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

const maxConfigBytes = 256 << 10

// algorithms has none with a shared secret, which a public key could be passed off as.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.ES256, jose.ES384, jose.ES512, jose.PS256, jose.PS384, jose.PS512, jose.EdDSA,
}

var mappedNamePattern = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// ValidateConfig refuses a configuration with which no login could work. It fetches nothing.
func ValidateConfig(config *pb.JWTConfig) error {
	sources := 0
	for _, given := range []bool{len(config.GetPublicKeys()) > 0, config.GetJwksUrl() != "", config.GetDiscoveryUrl() != ""} {
		if given {
			sources++
		}
	}
	switch {
	case sources != 1:
		return errkind.Invalidf("Config needs exactly one of JWKSURL, JWTValidationPubKeys and OIDCDiscoveryURL")
	case proto.Size(config) > maxConfigBytes:
		return errkind.Invalidf("Config is over the limit of %d bytes", maxConfigBytes)
	}
	if _, err := parseKeys(config.PublicKeys); err != nil {
		return err
	}
	if err := validSource("JWKSURL", config.JwksUrl, "JWKSCACert", config.JwksCa); err != nil {
		return err
	}
	if err := validSource("OIDCDiscoveryURL", config.DiscoveryUrl, "OIDCDiscoveryCACert", config.DiscoveryCa); err != nil {
		return err
	}
	for _, name := range config.Algorithms {
		if !slices.Contains(algorithms, jose.SignatureAlgorithm(name)) {
			return errkind.Invalidf("JWTSupportedAlgs: %.20q is not one of %v", name, algorithms)
		}
	}
	if err := validMappings("ClaimMappings", config.ClaimMappings); err != nil {
		return err
	}
	return validMappings("ListClaimMappings", config.ListClaimMappings)
}

func validSource(field, address, caField, ca string) error {
	parsed, err := url.Parse(address)
	switch {
	case address == "" && ca != "":
		return errkind.Invalidf("%s needs %s", caField, field)
	case address == "":
		return nil
	case err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https":
		return errkind.Invalidf("%s must start with http:// or https://", field)
	case ca != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(ca)):
		return errkind.Invalidf("%s holds no certificate in PEM form", caField)
	}
	return nil
}

func validMappings(field string, mappings map[string]string) error {
	names := slices.Sorted(maps.Values(mappings))
	for i, name := range names {
		if !mappedNamePattern.MatchString(name) {
			return errkind.Invalidf("%s: the name %.64q must be letters, digits, dashes or underscores", field, name)
		}
		if i > 0 && name == names[i-1] {
			return errkind.Invalidf("%s maps two claims to %q", field, name)
		}
	}
	return nil
}

func parseKeys(texts []string) (keys []crypto.PublicKey, err error) {
	for i, text := range texts {
		key, err := parseKey(text)
		if err != nil {
			return nil, errkind.Invalidf("JWTValidationPubKeys[%d] is not a public key or a certificate in PEM form: %v", i, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func parseKey(text string) (crypto.PublicKey, error) {
	block, _ := pem.Decode([]byte(text))
	switch {
	case block == nil:
		return nil, errors.New("it has no BEGIN line")
	case block.Type == "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case block.Type == "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case block.Type != "CERTIFICATE":
		return nil, errors.New("it is of another kind, such as a private key")
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, err
	}
	return certificate.PublicKey, nil
}
