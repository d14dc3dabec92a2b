package login

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/internal/errkind"
	"github.com/muster-registry/muster/internal/pb"
)

const (
	maxJWTBytes = 64 << 10
	// The defaults are Consul's.
	defaultClockSkew = time.Minute
	// defaultLife is that of a JWT that has no exp.
	defaultLife = 150 * time.Second

	maxKeySources = 256
)

// Verifier checks JWTs. It is safe for concurrent use.
type Verifier struct {
	logger  *slog.Logger
	warning rate.Sometimes
	sources *lru.Cache[string, *keySource] // by the method's name
}

// NewVerifier returns a Verifier that has no keys yet.
func NewVerifier(logger *slog.Logger) *Verifier {
	sources, _ := lru.New[string, *keySource](maxKeySources) // it fails only for a size below 1
	return &Verifier{logger: logger, warning: rate.Sometimes{Interval: 10 * time.Second}, sources: sources}
}

func refused(format string, args ...any) error {
	return fmt.Errorf("%w: the JWT %s", acl.ErrPermissionDenied, fmt.Sprintf(format, args...))
}

// Verify returns the mapped claims of a JWT that a method accepts. No error quotes the JWT.
func (v *Verifier) Verify(ctx context.Context, method *pb.AuthMethod, bearer string) (Claims, error) {
	config := method.Jwt
	if err := checkAlgorithm(config, bearer); err != nil {
		return Claims{}, err
	}
	keys, err := v.source(method).keys(ctx)
	if err != nil {
		return Claims{}, v.noKeys(method, err)
	}
	payload, err := keys.VerifySignature(ctx, bearer)
	switch {
	case errors.Is(err, errFetch), errors.Is(err, context.DeadlineExceeded):
		return Claims{}, v.noKeys(method, err)
	case err != nil:
		v.logger.Debug("a JWT's signature was refused", "auth_method", method.Name, "error", fmt.Sprintf("%.300v", err))
		return Claims{}, refused("is not signed by any key of auth method %q", method.Name)
	}

	var registered jwt.Claims
	if err := json.Unmarshal(payload, &registered); err != nil {
		return Claims{}, refused("has claims that cannot be read: %.200v", err)
	}
	if keys.issuer != "" && registered.Issuer != keys.issuer {
		return Claims{}, refused("has the issuer %.200q, which is not the auth method's", registered.Issuer)
	}
	if err := checkAudience(config, registered.Audience); err != nil {
		return Claims{}, err
	}
	if err := checkTimes(config, &registered, time.Now()); err != nil {
		return Claims{}, err
	}
	return mapClaims(config, payload)
}

// source starts afresh when a method has changed. A record of the catalog never does, so its address tells.
func (v *Verifier) source(method *pb.AuthMethod) *keySource {
	source, found := v.sources.Get(method.Name)
	if !found || source.method != method {
		source = newKeySource(method)
		v.sources.Add(method.Name, source)
	}
	return source
}

// noKeys keeps the cause from the caller, who has proved nothing yet.
func (v *Verifier) noKeys(method *pb.AuthMethod, cause error) error {
	v.warning.Do(func() {
		v.logger.Warn("cannot get an auth method's keys", "auth_method", method.Name, "error", fmt.Sprintf("%.500v", cause))
	})
	return fmt.Errorf("%w; the leader's log says why", errkind.ErrIssuer)
}

func checkAlgorithm(config *pb.JWTConfig, bearer string) error {
	if len(bearer) > maxJWTBytes {
		return errkind.Invalidf("BearerToken is %d bytes long; the limit is %d", len(bearer), maxJWTBytes)
	}
	allowed := []jose.SignatureAlgorithm{jose.RS256}
	if len(config.Algorithms) > 0 {
		allowed = slices.DeleteFunc(slices.Clone(algorithms), func(a jose.SignatureAlgorithm) bool { return !slices.Contains(config.Algorithms, string(a)) })
	}
	_, err := jose.ParseSignedCompact(bearer, allowed)
	if unexpected, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return refused("is signed with the algorithm %.20q, which is not in JWTSupportedAlgs", unexpected.Got)
	}
	if err != nil {
		return refused("is malformed; BearerToken must be three parts in base64 with dots between them")
	}
	return nil
}

// checkAudience refuses a JWT that names any audience while the method names none: it was made for someone else.
func checkAudience(config *pb.JWTConfig, audience jwt.Audience) error {
	if len(audience)+len(config.Audiences) > 0 && !slices.ContainsFunc(config.Audiences, audience.Contains) {
		return refused("has the audience %.200q, which is not in BoundAudiences", fmt.Sprint([]string(audience)))
	}
	return nil
}

func checkTimes(config *pb.JWTConfig, claims *jwt.Claims, now time.Time) error {
	leeway := func(given int64, unset time.Duration) time.Duration {
		return max(cmp.Or(time.Duration(given), unset), 0)
	}
	skew := leeway(config.ClockSkewLeeway, defaultClockSkew)
	start := slices.MaxFunc([]time.Time{claims.IssuedAt.Time(), claims.NotBefore.Time()}, time.Time.Compare)
	end := claims.Expiry.Time().Add(leeway(config.ExpirationLeeway, 0))
	if claims.Expiry == nil {
		end = start.Add(leeway(config.ExpirationLeeway, defaultLife))
	}
	switch {
	case claims.Expiry == nil && start.IsZero():
		return refused("has none of exp, nbf and iat, so it would be good for ever")
	case now.Add(-skew).After(end):
		return refused("expired at %s", end.UTC().Format(time.RFC3339))
	case now.Add(skew + leeway(config.NotBeforeLeeway, 0)).Before(start):
		return refused("is not valid until %s; check its issuer's clock and the leader's", start.UTC().Format(time.RFC3339))
	}
	return nil
}
