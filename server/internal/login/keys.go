package login

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/time/rate"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	// keysLife bounds how long a key is trusted after its issuer has withdrawn it. The library alone would keep it for ever.
	keysLife = 5 * time.Minute
	// The library fetches the keys again for every signature that fails, and anyone can send one.
	fetchEvery, fetchBurst = 500 * time.Millisecond, 4
	fetchTimeout           = 5 * time.Second
	maxFetchBytes          = 1 << 20
)

var errFetch = errors.New("cannot fetch")

// keySource gives the keys of one version of one auth method.
type keySource struct {
	method *pb.AuthMethod
	client *http.Client

	mu   sync.Mutex
	held issuerKeys
	made time.Time
}

type issuerKeys struct {
	oidc.KeySet
	issuer string // that a JWT must name, if not empty
}

func newKeySource(method *pb.AuthMethod) *keySource {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if ca := cmp.Or(method.Jwt.JwksCa, method.Jwt.DiscoveryCa); ca != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(ca))
	}
	bounded := boundedTransport{transport, rate.NewLimiter(rate.Every(fetchEvery), fetchBurst)}
	return &keySource{method: method, client: &http.Client{Transport: bounded, Timeout: fetchTimeout}}
}

func (s *keySource) keys(ctx context.Context) (issuerKeys, error) {
	s.mu.Lock()
	held, fresh := s.held, time.Since(s.made) < keysLife
	s.mu.Unlock()
	if fresh {
		return held, nil
	}
	held, err := s.open(oidc.ClientContext(ctx, s.client))
	if err != nil {
		return held, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.made) >= keysLife {
		s.held, s.made = held, time.Now()
	}
	return s.held, nil
}

func (s *keySource) open(ctx context.Context) (issuerKeys, error) {
	config := s.method.Jwt
	switch {
	case config.JwksUrl != "":
		return issuerKeys{oidc.NewRemoteKeySet(ctx, config.JwksUrl), config.Issuer}, nil
	case config.DiscoveryUrl == "":
		keys, err := parseKeys(config.PublicKeys)
		return issuerKeys{&oidc.StaticKeySet{PublicKeys: keys}, config.Issuer}, err
	}
	provider, err := oidc.NewProvider(ctx, config.DiscoveryUrl)
	if err != nil {
		return issuerKeys{}, err
	}
	var discovered struct {
		KeysURL string `json:"jwks_uri"`
	}
	err = provider.Claims(&discovered)
	return issuerKeys{oidc.NewRemoteKeySet(ctx, discovered.KeysURL), cmp.Or(config.Issuer, config.DiscoveryUrl)}, err
}

// boundedTransport limits how often an issuer is asked, and how much of its answer is read.
type boundedTransport struct {
	inner   http.RoundTripper
	limiter *rate.Limiter
}

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.limiter.Wait(request.Context()); err != nil {
		return nil, fmt.Errorf("%w: %w", errFetch, err)
	}
	response, err := t.inner.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errFetch, err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		return nil, errors.Join(fmt.Errorf("%w: the answer is %s", errFetch, response.Status), response.Body.Close())
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxFetchBytes)
	return response, nil
}
