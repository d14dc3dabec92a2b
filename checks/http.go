package checks

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-registry/muster/internal/pb"
)

const (
	// maxBodyBytes is how much of a body beyond the output limit is read, so
	// that an ordinary server is not cut off in mid-answer.
	maxBodyBytes   = 1 << 20
	maxHeaderBytes = 256 << 10
	// minSecretLength keeps a trivial value from blotting out unrelated text.
	minSecretLength = 4
)

var secretHeader = regexp.MustCompile(`(?i)auth|cookie|credential|key|pass|secret|session|token`)

func probeHTTP(ctx context.Context, def *pb.CheckDefinition, tlsConfig *tls.Config, limit int) outcome {
	req, err := newRequest(ctx, def)
	if err != nil {
		return failed(ctx, "HTTP", err)
	}
	public := url.URL{Scheme: req.URL.Scheme, Host: req.URL.Host, Path: req.URL.Path, RawPath: req.URL.RawPath}
	subject := fmt.Sprintf("HTTP %s %s", req.Method, &public)

	transport := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        tlsConfig,
		ForceAttemptHTTP2:      true,
		MaxResponseHeaderBytes: maxHeaderBytes,
		// A kept connection would hide a server that accepts no new ones.
		DisableKeepAlives: true,
	}
	// This also ends a dial or handshake that hangs, which the transport would let outlive its request.
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport}
	if def.GetDisableRedirects() {
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	resp, err := client.Do(req)
	if err != nil {
		return failed(ctx, subject, err)
	}
	defer resp.Body.Close()

	secrets := secretsOf(req)
	body := capture{limit: limit}
	if len(secrets) > 0 {
		body.limit += len(secrets[0]) // so that a secret is never cut before it is masked
	}
	most := int64(body.limit + maxBodyBytes)
	read, err := io.Copy(&body, io.LimitReader(resp.Body, most))
	body.rest.more = read == most

	// The status decides, as in Consul, even if the body then breaks off.
	output := fmt.Sprintf("%s: %s", subject, resp.Status)
	if err != nil {
		output += " (" + failed(ctx, "incomplete body", err).output + ")"
	}
	output += " Output: " + mask(string(body.kept), secrets)
	return outcome{status: statusOfHTTP(resp.StatusCode), output: output, rest: body.rest}
}

func statusOfHTTP(code int) pb.Status {
	switch {
	case code/100 == 2:
		return pb.Status_PASSING
	case code == http.StatusTooManyRequests:
		return pb.Status_WARNING
	default:
		return pb.Status_CRITICAL
	}
}

func newRequest(ctx context.Context, def *pb.CheckDefinition) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, def.GetMethod(), def.GetTarget(), strings.NewReader(def.GetBody()))
	if err != nil {
		return nil, err
	}
	for name, values := range def.GetHeader() {
		for _, value := range values.GetValues() {
			req.Header.Add(name, value)
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	for name, value := range map[string]string{"User-Agent": userAgent, "Accept": "text/plain, text/*, */*"} {
		if req.Header.Get(name) == "" {
			req.Header.Set(name, value)
		}
	}
	return req, nil
}

// secretsOf lists the credentials that req carries, longest first. Error pages
// often echo a request, and anyone who may read a service may read its output.
func secretsOf(req *http.Request) []string {
	var secrets []string
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		basic := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
		secrets = append(secrets, cmp.Or(password, user.Username()), basic)
	}
	for name, values := range req.Header {
		if !secretHeader.MatchString(name) {
			continue
		}
		for _, value := range values {
			_, afterScheme, _ := strings.Cut(value, " ") // as in "Bearer SECRET"
			secrets = append(secrets, value, afterScheme)
		}
	}
	secrets = slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < minSecretLength })
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return secrets
}

// mask blots out secrets. It keeps the text's length, so what was beyond the limit stays there.
func mask(text string, secrets []string) string {
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
	}
	return text
}
