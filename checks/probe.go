package checks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/muster-registry/muster/internal/pb"
)

// userAgent is Consul's, because firewalls and log filters are set up to know it.
const userAgent = "Consul Health Check"

// outcome is what one run saw, before thresholds and the output limit.
type outcome struct {
	status pb.Status
	output string
	rest   rest
	unseen bool // the probe could not run
}

func passed(format string, args ...any) outcome {
	return outcome{status: pb.Status_PASSING, output: fmt.Sprintf(format, args...)}
}

// failed words an error in the attempt that subject describes.
func failed(ctx context.Context, subject string, err error) outcome {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		// A socket's deadline can fire just before the context's.
		<-ctx.Done()
		err = context.Cause(ctx)
	} else if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // the wrapper quotes the URL, secrets included
	}
	return outcome{status: pb.Status_CRITICAL, output: subject + ": " + withoutAddresses(err).Error()}
}

func (r *Runner) runProbe(ctx context.Context, def *pb.CheckDefinition) outcome {
	if err := Validate(def); err != nil {
		return failed(ctx, "invalid check", err)
	}
	timeout := Timeout(def)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %v", timeout))
	defer cancel()

	switch def.GetType() {
	case pb.CheckType_HTTP:
		return probeHTTP(ctx, def, r.tlsConfig(def), r.outputLimit(def))
	case pb.CheckType_TCP:
		return probeTCP(ctx, def, r.tlsConfig(def))
	case pb.CheckType_UDP:
		return probeUDP(ctx, def)
	case pb.CheckType_GRPC:
		return probeGRPC(ctx, def, r.tlsConfig(def))
	case pb.CheckType_SCRIPT:
		return probeScript(ctx, def, r.outputLimit(def))
	default:
		return failed(ctx, "invalid check", fmt.Errorf("the type %s is not a probe", def.GetType()))
	}
}

// tlsConfig takes only trust and identity from the agent's settings. Its rules
// for the names of servers do not apply to services.
func (r *Runner) tlsConfig(def *pb.CheckDefinition) *tls.Config {
	config := &tls.Config{ServerName: def.GetTlsServerName(), InsecureSkipVerify: def.GetTlsSkipVerify()}
	if r.options.TLS == nil {
		return config
	}
	if agent := r.options.TLS(); agent != nil {
		config.RootCAs = agent.RootCAs
		config.Certificates = agent.Certificates
		config.GetClientCertificate = agent.GetClientCertificate
		config.MinVersion = agent.MinVersion
		config.CipherSuites = agent.CipherSuites
	}
	return config
}

// withoutAddresses drops the local port from a socket's error. It differs on
// every run, and would make each output look like news.
func withoutAddresses(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Source != nil {
		return op.Err
	}
	return err
}
