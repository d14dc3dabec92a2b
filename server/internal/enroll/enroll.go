// Package enroll signs the certificates of client agents, for auto_encrypt.
//
// Its authority's key is derived from the servers' secret. So every server has the same one, no leader is needed to
// use it, and it is in no backup. No agent trusts that authority for a server.
package enroll

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"sync"
	"time"

	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/serverauth"
)

const (
	// backdate lets a machine whose clock is a little behind accept a new certificate.
	backdate = 5 * time.Minute
	maxNames = 128
)

// Options are the settings of auto_encrypt on a server.
type Options struct {
	// Life is how long a certificate lasts. With none, no certificates are handed out.
	Life time.Duration
	// ServerName is the name that only a server's certificate may hold.
	ServerName string
}

// Signer implements listener.Enroller. It is safe for concurrent use.
type Signer struct {
	options    Options
	datacenter string
	secret     *serverauth.Secret
	authorize  func(token, node string) error

	mu   sync.Mutex
	last *authority
}

type authority struct {
	from        serverauth.Key
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
}

// New returns a Signer. authorize says whether a token may stand for a node.
func New(options Options, datacenter string, secret *serverauth.Secret, authorize func(token, node string) error) *Signer {
	return &Signer{options: options, datacenter: datacenter, secret: secret, authorize: authorize}
}

// Authority is nil while this server hands out no certificates, and takes none.
func (s *Signer) Authority() (*x509.Certificate, error) {
	a, err := s.authority()
	if a == nil {
		return nil, err
	}
	return a.certificate, nil
}

func (s *Signer) authority() (_ *authority, err error) {
	secret, held := s.secret.Key()
	if s.options.Life == 0 || !held {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil || s.last.from != secret {
		s.last, err = derive(secret)
	}
	return s.last, err
}

// derive must never change: servers of different releases take each other's certificates.
func derive(secret serverauth.Key) (*authority, error) {
	raw, err := hkdf.Key(sha256.New, secret[:], nil, "muster auto_encrypt authority", 32)
	if err != nil {
		return nil, err
	}
	raw[0] &= 0x7f // which keeps it below the order of the curve
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), raw)
	if err != nil {
		return nil, err
	}
	public, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	// The name differs with the key, which tells a client in the handshake that its certificate is of no use.
	template := &x509.Certificate{
		Subject:      pkix.Name{CommonName: fmt.Sprintf("Muster client agents %.8x", sha256.Sum256(public))},
		SerialNumber: big.NewInt(1), NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &authority{secret, key, certificate}, nil
}

// Sign gives a certificate to whoever has a token for the node.
func (s *Signer) Sign(request *pb.EnrollRequest) (*pb.EnrollReply, error) {
	if request.Datacenter != s.datacenter || request.Node == "" {
		return nil, fmt.Errorf("this server is in datacenter %q, and signs only for its nodes", s.datacenter)
	}
	if err := s.authorize(request.Token, request.Node); err != nil {
		return nil, err
	}
	wanted, err := s.readRequest(request.Request)
	if err != nil {
		return nil, err
	}
	a, err := s.authority()
	if a == nil {
		return nil, errors.Join(errors.New("this server hands out no certificates"), err)
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: request.Node}, DNSNames: wanted.DNSNames, IPAddresses: wanted.IPAddresses,
		NotBefore: time.Now().Add(-backdate), NotAfter: time.Now().Add(s.options.Life), BasicConstraintsValid: true,
		// It also serves the agent's own HTTPS.
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}, a.certificate, wanted.PublicKey, a.key)
	return &pb.EnrollReply{Certificate: certificate, Authority: a.certificate.Raw}, err
}

func (s *Signer) readRequest(der []byte) (*x509.CertificateRequest, error) {
	wanted, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, err
	}
	if len(wanted.DNSNames)+len(wanted.IPAddresses) > maxNames {
		return nil, fmt.Errorf("a certificate may have at most %d names and addresses", maxNames)
	}
	// An operator may have put this authority into a ca_file, for the sake of HTTPS.
	for _, name := range wanted.DNSNames {
		fits := (&x509.Certificate{DNSNames: []string{name}}).VerifyHostname(s.options.ServerName) == nil
		if fits || strings.HasSuffix("."+strings.ToLower(strings.TrimSuffix(name, ".")), "."+s.options.ServerName) {
			return nil, fmt.Errorf("the name %.100q is for servers; take it out of auto_encrypt.dns_san", name)
		}
	}
	return wanted, wanted.CheckSignature()
}
