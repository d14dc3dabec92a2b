package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	mathrand "math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-registry/muster/agent/config"
	"github.com/muster-registry/muster/internal/durable"
	"github.com/muster-registry/muster/internal/pb"
	"github.com/muster-registry/muster/internal/wake"
)

// The files in the data directory. The first has the key too. The second is for callers of this agent's HTTPS.
const enrolledFile, authorityFile = "auto-encrypt.pem", "auto-encrypt-ca.pem"

const (
	// The pause after a failed request doubles between these.
	firstEnrollPause, longestEnrollPause = 250 * time.Millisecond, 10 * time.Second
	// restAfterRenewal bounds the requests while one server will not take what the others sign.
	restAfterRenewal = time.Second
)

// ErrNoServer is for a request that there is nobody to send to yet. It is not worth a warning.
var ErrNoServer = errors.New("no server is known")

// Enrolled is the certificate that a client agent has from the servers, under auto_encrypt.
type Enrolled struct {
	dir     string
	request x509.CertificateRequest
	logger  *slog.Logger

	certificate  atomic.Pointer[tls.Certificate]
	unwanted     atomic.Bool // a server would not take it
	woken, retry wake.One
}

// OpenEnrolled starts with the certificate of the last run, so that HTTPS works before any server answers.
func OpenEnrolled(dir string, settings config.AutoEncrypt, logger *slog.Logger) *Enrolled {
	e := &Enrolled{dir: dir, logger: logger, woken: wake.NewOne(), retry: wake.NewOne(), request: x509.CertificateRequest{
		DNSNames: append([]string{"localhost"}, settings.Names...), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}}
	for _, address := range settings.Addresses {
		e.request.IPAddresses = append(e.request.IPAddresses, address.AsSlice())
	}
	path := filepath.Join(dir, enrolledFile)
	switch saved, err := tls.LoadX509KeyPair(path, path); {
	case err == nil:
		e.certificate.Store(&saved)
	case !errors.Is(err, fs.ErrNotExist):
		logger.Warn("cannot read the saved certificate; asking for another", "file", path, "error", err)
	}
	return e
}

// present answers a server that asks for a certificate.
func (e *Enrolled) present(asked *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	certificate := e.certificate.Load()
	if certificate == nil {
		return nil, errors.New("this agent has no certificate yet")
	}
	if err := asked.SupportsCertificate(certificate); err != nil || time.Now().After(certificate.Leaf.NotAfter) {
		e.unwanted.Store(true)
		e.woken.Wake()
		return nil, errors.New("this agent's certificate has expired, or is not from an authority that the server takes")
	}
	return certificate, nil
}

// Retry ends the pause after a failure: there is a new server, or a new token.
func (e *Enrolled) Retry() { e.retry.Wake() }

// Keep gets a certificate and renews it, until ctx ends. ask takes a PKCS #10 request.
func (e *Enrolled) Keep(ctx context.Context, ask func(context.Context, []byte) (*pb.EnrollReply, error)) {
	due, pause := e.firstDue(), firstEnrollPause
	var lastFailure string
	for ctx.Err() == nil {
		// A certificate goes by the wall clock, which may jump.
		if left := time.Until(due.Round(0)); left > 0 && !e.unwanted.Load() {
			wake.Wait(ctx, e.woken, min(left, time.Minute))
			continue
		}
		renewed, err := e.renew(ctx, ask)
		if err == nil {
			due, pause, lastFailure = renewalTime(renewed), firstEnrollPause, ""
			wake.Wait(ctx, nil, restAfterRenewal)
			e.unwanted.Store(false)
			continue
		}
		if ctx.Err() == nil && !errors.Is(err, ErrNoServer) && err.Error() != lastFailure {
			lastFailure = err.Error()
			e.logger.Warn("cannot get a certificate from the servers; trying again", "error", err)
		}
		wake.Wait(ctx, e.retry, pause)
		pause = min(2*pause, longestEnrollPause)
	}
}

// firstDue is now, unless the saved certificate has the names that are wanted.
func (e *Enrolled) firstDue() time.Time {
	saved := e.certificate.Load()
	if saved == nil || !slices.Equal(saved.Leaf.DNSNames, e.request.DNSNames) || !slices.EqualFunc(saved.Leaf.IPAddresses, e.request.IPAddresses, net.IP.Equal) {
		return time.Now()
	}
	return saved.Leaf.NotAfter.Add(-saved.Leaf.NotAfter.Sub(saved.Leaf.NotBefore) / 2)
}

// renewalTime leaves at least half of a new certificate's life for an outage, and spreads the agents over time.
func renewalTime(certificate *x509.Certificate) time.Time {
	life := max(time.Until(certificate.NotAfter), 0)
	return time.Now().Add(life/3 + mathrand.N(life/6+1))
}

func (e *Enrolled) renew(ctx context.Context, ask func(context.Context, []byte) (*pb.EnrollReply, error)) (*x509.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &e.request, key)
	if err != nil {
		return nil, err
	}
	reply, err := ask(ctx, request)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	text := slices.Concat(toPEM("CERTIFICATE", reply.Certificate), toPEM("EC PRIVATE KEY", private))
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, fmt.Errorf("the server's answer: %w", err)
	}
	e.certificate.Store(&pair)
	e.logger.Info("got a certificate from the servers", "expires", pair.Leaf.NotAfter)
	err = errors.Join(
		durable.ReplaceFile(filepath.Join(e.dir, enrolledFile), text),
		durable.ReplaceFile(filepath.Join(e.dir, authorityFile), toPEM("CERTIFICATE", reply.Authority)),
	)
	if err != nil {
		e.logger.Warn("cannot save the certificate; it is used all the same", "error", err)
	}
	return pair.Leaf, nil
}

func toPEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
